_target_: chebyshev
_doc_: A polynomial at 20 points, for full-batch training
val_fraction: 0
