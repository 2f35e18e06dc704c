_target_: radam
_doc_: Adam with rectified variance
lr: 0.02
_class_: {name: RAdam, lr: 0.001}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(1e-05, 0.01))
