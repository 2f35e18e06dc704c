_target_: csv
_doc_: 'Your own table: data.path=FILE'
