_target_: prodigy
_doc_: AdamW that estimates its own rate
lr: 1.0
weight_decay_mode: decoupled
_class_: {name: Prodigy, lr: 1.0}
_search_:
  lr: null  # that it needs no tuning is its claim
  weight_decay: tag(log, interval(0.001, 1))
