_target_: adam
_doc_: 'Keras Adam: eps 1e-7, before the bias correction; decoupled decay'
lr: 0.001
eps: 1.0e-07
eps_before_correction: true
weight_decay_mode: decoupled
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.0003, 0.1))
