_target_: lars
_doc_: 'MindSpore LARS: unadapted tensors are not decayed; a zero tensor never moves'
lr: 0.1
eps: 1.0e-05
zero_norm_fallback: false
decay_unadapted: false
exclude_from_weight_decay: [beta, gamma]
exclude_from_layer_adaptation: [LayerNorm, bias]
_search_:
  lr: tag(log, interval(0.003, 1))
