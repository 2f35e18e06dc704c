_target_: ftml
_doc_: 'MXNet FTML: decay before clipping'
lr: 0.01
weight_decay_mode: coupled_before_clip
_search_:
  lr: tag(log, interval(0.0003, 0.1))
