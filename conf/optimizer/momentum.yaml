_target_: sgd
_doc_: SGD with momentum
lr: 0.1
momentum: 0.9
_class_: {name: Momentum, lr: 0.001}
_search_:
  lr: tag(log, interval(0.003, 1))
  weight_decay: tag(log, interval(1e-05, 0.01))
