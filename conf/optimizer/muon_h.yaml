_target_: muon
_doc_: Muon with Hyperball on the hidden matrices
lr: 0.02
weight_decay: 0.1
weight_decay_mode: decoupled
adamw_for: ['role:embedding', 'role:unembedding']
hyperball: ['role:hidden']
_class_: {name: MuonH, lr: 0.02}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(0.001, 1))
