_target_: ftml
_doc_: Follow the moving leader
lr: 0.01
_class_: {name: FTML, lr: 0.0025}
_search_:
  lr: tag(log, interval(0.0003, 0.1))
  weight_decay: tag(log, interval(1e-05, 0.01))
