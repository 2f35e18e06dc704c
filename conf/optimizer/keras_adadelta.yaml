_target_: adadelta
_doc_: 'Keras Adadelta: decoupled decay'
lr: 0.001
rho: 0.95
eps: 1.0e-07
weight_decay_mode: decoupled
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.1, 30))
