_target_: lamb
_doc_: 'Paddle Lamb: a tensor without decay has no trust ratio'
lr: 0.001
weight_decay: 0.01
always_adapt: false
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.001, 0.1))
