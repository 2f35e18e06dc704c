_target_: rmsprop
_doc_: 'Keras RMSprop: eps inside the root; lr inside the momentum; decoupled decay'
lr: 0.001
rho: 0.9
eps: 1.0e-07
eps_inside_root: true
lr_in_momentum: true
weight_decay_mode: decoupled
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.0003, 0.1))
