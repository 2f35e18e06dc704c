_target_: signum
_doc_: The sign of the momentum
lr: 0.002
_class_: {name: Signum, lr: 0.0001}
_search_:
  lr: tag(log, interval(0.0001, 0.03))
  weight_decay: tag(log, interval(1e-05, 0.01))
