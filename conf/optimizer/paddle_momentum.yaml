_target_: sgd
_doc_: Paddle Momentum
lr: 0.001
momentum: 0.9
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.003, 1))
