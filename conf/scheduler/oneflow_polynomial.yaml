_target_: polynomial
_doc_: 'OneFlow PolynomialLR: ends at 1e-4; a cycle skips its first rate'
min_lr: 0.0001
cycle_from_one: true
