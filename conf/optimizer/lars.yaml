_target_: lars
_doc_: Momentum with a trust ratio for each tensor
lr: 3.0
_class_: {name: LARS, lr: 1.0}
_search_:
  lr: tag(log, interval(0.1, 30))
  weight_decay: tag(log, interval(1e-05, 0.01))
