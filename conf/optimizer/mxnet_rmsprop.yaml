_target_: rmsprop
_doc_: 'MXNet RMSProp: eps inside the root; momentum only when centered, with lr inside it'
lr: 0.001
rho: 0.9
momentum: 0.9
eps_inside_root: true
lr_in_momentum: true
momentum_needs_centering: true
weight_decay_mode: coupled_before_clip
_search_:
  lr: tag(log, interval(0.0003, 0.1))
