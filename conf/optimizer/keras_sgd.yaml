_target_: sgd
_doc_: 'Keras SGD: lr inside the momentum; decoupled decay'
lr: 0.01
lr_in_momentum: true
weight_decay_mode: decoupled
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.003, 3))
