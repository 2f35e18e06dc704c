_target_: sgd
_doc_: 'MXNet NAG: lr inside the momentum'
lr: 0.01
lr_in_momentum: true
nesterov: true
_search_:
  lr: tag(log, interval(0.003, 3))
