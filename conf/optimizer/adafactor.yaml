_target_: adafactor
_doc_: A factored v, and steps in proportion to each tensor's size
lr: 0.3
weight_decay_mode: decoupled
_class_: {name: Adafactor, lr: 0.01}
_search_:
  lr: tag(log, interval(0.003, 1))
  weight_decay: tag(log, interval(0.001, 1))
