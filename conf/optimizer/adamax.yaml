_target_: adamax
_doc_: Adam with the infinity norm
lr: 0.02
_class_: {name: Adamax, lr: 0.002}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(1e-05, 0.01))
