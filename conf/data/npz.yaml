_target_: npz
_doc_: 'Your own arrays: data.path=FILE'
