_target_: adadelta
_doc_: MXNet AdaDelta, which has no rate (keep lr at 1); decoupled decay
lr: 1.0
eps: 1.0e-05
weight_decay_mode: decoupled
_search_:
  lr: tag(log, interval(0.1, 30))
