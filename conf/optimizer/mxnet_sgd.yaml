_target_: sgd
_doc_: 'MXNet SGD: lr inside the momentum; lazy'
lr: 0.01
lr_in_momentum: true
lazy: true
_search_:
  lr: tag(log, interval(0.003, 3))
