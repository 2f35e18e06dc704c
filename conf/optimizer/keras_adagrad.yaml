_target_: adagrad
_doc_: 'Keras Adagrad: eps inside the root; the sum starts at 0.1; decoupled decay'
lr: 0.001
eps: 1.0e-07
initial_accumulator: 0.1
eps_inside_root: true
weight_decay_mode: decoupled
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.003, 1))
