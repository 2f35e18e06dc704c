_target_: kl_soap
_doc_: SOAP whose two covariances whiten each other
lr: 0.01
weight_decay: 0.01
weight_decay_mode: decoupled
_class_: {name: KLSOAP, lr: 0.003}
_search_:
  lr: tag(log, interval(0.001, 0.5))
  weight_decay: tag(log, interval(0.001, 1))
