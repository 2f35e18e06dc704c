_target_: normuon
_doc_: Muon with an adaptive rate for each neuron
lr: 0.02
weight_decay_mode: decoupled
adamw_for: ['role:embedding', 'role:unembedding']
_class_: {name: NorMuon, lr: 0.02}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(0.001, 1))
