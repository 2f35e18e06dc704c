_target_: lamb
_doc_: Adam with a trust ratio for each tensor
lr: 0.01
weight_decay: 0.01
_class_: {name: LAMB, lr: 0.001}
_search_:
  lr: tag(log, interval(0.001, 0.1))
  weight_decay: tag(log, interval(0.001, 1))
