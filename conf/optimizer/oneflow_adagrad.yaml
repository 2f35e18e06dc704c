_target_: adagrad
_doc_: OneFlow Adagrad
lr: 0.001
_search_:
  lr: tag(log, interval(0.003, 1))
