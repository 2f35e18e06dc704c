_target_: adadelta
_doc_: Rates from the ratio of past updates to past gradients
lr: 3.0
_class_: {name: Adadelta, lr: 1.0}
_search_:
  lr: tag(log, interval(0.1, 30))
  weight_decay: tag(log, interval(1e-05, 0.01))
