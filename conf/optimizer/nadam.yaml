_target_: nadam
_doc_: Adam with Nesterov's momentum
lr: 0.01
_class_: {name: NAdam, lr: 0.002}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(1e-05, 0.01))
