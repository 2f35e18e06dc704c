_target_: linear
_doc_: A straight line down to the floor
