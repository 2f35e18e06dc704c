_target_: adam
_doc_: Adam with the running maximum of v
lr: 0.01
amsgrad: true
_class_: {name: AMSGrad, lr: 0.001}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(1e-05, 0.01))
