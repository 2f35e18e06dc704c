_target_: adam
_doc_: 'MXNet Adam: eps before the bias correction; decay before clipping; lazy'
lr: 0.001
eps_before_correction: true
lazy: true
weight_decay_mode: coupled_before_clip
_search_:
  lr: tag(log, interval(0.0003, 0.1))
