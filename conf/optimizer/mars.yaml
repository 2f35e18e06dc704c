_target_: mars
_doc_: AdamW on a gradient with reduced variance
lr: 0.003
weight_decay_mode: decoupled
_class_: {name: MARS, lr: 0.003}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(0.001, 1))
