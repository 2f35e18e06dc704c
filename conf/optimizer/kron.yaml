_target_: kron
_doc_: PSGD with Kronecker factors that whiten the momentum
lr: 0.003
weight_decay_mode: decoupled
_class_: {name: Kron, lr: 0.0003}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(0.001, 1))
