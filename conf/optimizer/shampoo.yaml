_target_: shampoo
_doc_: A preconditioner for each axis, with the size of AdamW's step
lr: 0.01
weight_decay_mode: decoupled
_class_: {name: Shampoo, lr: 0.01}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(0.001, 1))
