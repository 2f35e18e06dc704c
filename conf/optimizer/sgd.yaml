_target_: sgd
_doc_: Stochastic gradient descent
lr: 0.3
_class_: {name: SGD, lr: 0.001}
_search_:
  lr: tag(log, interval(0.01, 3))
  weight_decay: tag(log, interval(1e-05, 0.01))
