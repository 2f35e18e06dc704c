_target_: adamax
_doc_: 'MXNet Adamax: no eps; decay before clipping'
lr: 0.002
eps: 0.0
weight_decay_mode: coupled_before_clip
_search_:
  lr: tag(log, interval(0.0003, 0.1))
