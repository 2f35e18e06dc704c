_target_: nadam
_doc_: 'MXNet Nadam: decay before clipping'
lr: 0.001
weight_decay_mode: coupled_before_clip
_search_:
  lr: tag(log, interval(0.0003, 0.1))
