_target_: sgd
_doc_: 'MindSpore Momentum: names with beta or gamma are not decayed'
lr: 0.01
momentum: 0.9
exclude_from_weight_decay: [beta, gamma]
_search_:
  lr: tag(log, interval(0.003, 1))
