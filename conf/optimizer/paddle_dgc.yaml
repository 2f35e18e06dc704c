_target_: dgc
_doc_: Paddle DGCMomentum on one worker
lr: 0.001
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.003, 1))
