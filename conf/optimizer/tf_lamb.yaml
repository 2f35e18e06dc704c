_target_: lamb
_doc_: 'TensorFlow Model Garden LAMB: tensors excluded from decay are by default not adapted'
lr: 0.001
share_exclusions: true
clip_norm_eps: 0.0
_search_:
  lr: tag(log, interval(0.001, 0.1))
