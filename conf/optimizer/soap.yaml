_target_: soap
_doc_: Adam in Shampoo's eigenbasis
lr: 0.01
weight_decay: 0.01
weight_decay_mode: decoupled
_class_: {name: SOAP, lr: 0.003}
_search_:
  lr: tag(log, interval(0.001, 0.5))
  weight_decay: tag(log, interval(0.001, 1))
