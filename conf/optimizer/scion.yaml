_target_: scion
_doc_: Orthogonalized momentum, but signs for embeddings and the last layer
lr: 0.02
weight_decay_mode: decoupled
_class_: {name: Scion, lr: 0.02}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(0.001, 1))
  sign_radius: tag(log, interval(1, 100))
