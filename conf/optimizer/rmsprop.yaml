_target_: rmsprop
_doc_: Rates from the average of squared gradients
lr: 0.005
_class_: {name: RMSprop, lr: 0.01}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(1e-05, 0.01))
