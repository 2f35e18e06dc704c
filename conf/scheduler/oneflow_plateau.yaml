_target_: plateau
_doc_: OneFlow ReduceLROnPlateau
