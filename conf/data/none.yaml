_target_: none
_doc_: No data, for model=surface
