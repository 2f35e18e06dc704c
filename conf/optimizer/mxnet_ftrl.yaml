_target_: ftrl
_doc_: 'MXNet Ftrl: the decay acts as l2'
lr: 0.1
l1: 0.01
beta: 1.0
_search_:
  lr: tag(log, interval(0.01, 10))
