_target_: lion
_doc_: The sign of an interpolated momentum
lr: 0.002
weight_decay_mode: decoupled
_class_: {name: Lion, lr: 0.0001}
_search_:
  lr: tag(log, interval(0.0001, 0.03))
  weight_decay: tag(log, interval(0.001, 1))
