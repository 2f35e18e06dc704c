_target_: constant
_doc_: The same rate throughout
