_target_: ftrl
_doc_: 'Keras Ftrl: l2 counts twice; decoupled decay'
lr: 0.001
initial_accumulator: 0.1
double_l2: true
weight_decay_mode: decoupled
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.01, 10))
