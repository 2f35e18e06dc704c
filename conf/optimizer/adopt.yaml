_target_: adopt
_doc_: Adam that normalises by the previous v, before the momentum
lr: 0.003
_class_: {name: ADOPT, lr: 0.001}
_search_:
  lr: tag(log, interval(0.0001, 0.05))
  weight_decay: tag(log, interval(1e-05, 0.01))
