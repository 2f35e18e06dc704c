_target_: adagrad
_doc_: Rates from the sum of squared gradients
lr: 0.1
_class_: {name: Adagrad, lr: 0.01}
_search_:
  lr: tag(log, interval(0.003, 1))
  weight_decay: tag(log, interval(1e-05, 0.01))
