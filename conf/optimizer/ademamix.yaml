_target_: ademamix
_doc_: AdamW with a second, slow momentum
lr: 0.01
weight_decay_mode: decoupled
_class_: {name: AdEMAMix, lr: 0.001}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(0.001, 1))
