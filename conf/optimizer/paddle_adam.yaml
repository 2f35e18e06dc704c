_target_: adam
_doc_: Paddle Adam
lr: 0.001
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.0003, 0.1))
