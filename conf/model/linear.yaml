_target_: linear
_doc_: One linear layer
