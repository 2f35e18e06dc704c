_target_: text
_doc_: 'The characters of your own text: data.path=FILE'
