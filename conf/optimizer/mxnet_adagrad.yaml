_target_: adagrad
_doc_: 'MXNet AdaGrad: eps inside the root; decoupled decay; lazy'
lr: 0.01
eps: 1.0e-07
eps_inside_root: true
lazy: true
weight_decay_mode: decoupled
_search_:
  lr: tag(log, interval(0.003, 1))
