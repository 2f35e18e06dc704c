_target_: ftrl
_doc_: Follow the regularized leader
lr: 0.1
_class_: {name: FTRL, lr: 0.1}
_search_:
  lr: tag(log, interval(0.003, 1))
  weight_decay: tag(log, interval(1e-05, 0.01))
