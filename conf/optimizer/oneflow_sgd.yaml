_target_: sgd
_doc_: 'OneFlow SGD: the first step is dampened too'
lr: 0.001
dampen_first_step: true
_search_:
  lr: tag(log, interval(0.003, 3))
