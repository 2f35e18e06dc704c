_target_: sgd
_doc_: SGD with Nesterov's momentum
lr: 0.1
momentum: 0.9
nesterov: true
_class_: {name: NAG, lr: 0.001}
_search_:
  lr: tag(log, interval(0.003, 1))
  weight_decay: tag(log, interval(1e-05, 0.01))
