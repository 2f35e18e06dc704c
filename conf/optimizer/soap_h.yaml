_target_: soap
_doc_: SOAP with Hyperball on the hidden matrices
lr: 0.01
weight_decay: 0.01
weight_decay_mode: decoupled
hyperball: ['role:hidden']
_class_: {name: SOAPH, lr: 0.01}
_search_:
  lr: tag(log, interval(0.001, 0.5))
  weight_decay: tag(log, interval(0.001, 1))
  role_lr.hidden: tag(log, interval(0.3, 30))  # the rate on the sphere is of another kind
