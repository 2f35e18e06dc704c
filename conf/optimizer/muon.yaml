_target_: muon
_doc_: Orthogonalized momentum for matrices, AdamW for the rest
lr: 0.02
weight_decay: 0.1
weight_decay_mode: decoupled
adamw_for: ['role:embedding', 'role:unembedding']
_class_: {name: Muon, lr: 0.001}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(0.001, 1))
