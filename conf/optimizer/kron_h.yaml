_target_: kron
_doc_: Kron with Hyperball on the hidden matrices
lr: 0.003
weight_decay_mode: decoupled
hyperball: ['role:hidden']
_class_: {name: KronH, lr: 0.003}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(0.001, 1))
  role_lr.hidden: tag(log, interval(0.3, 30))  # the rate on the sphere is of another kind
