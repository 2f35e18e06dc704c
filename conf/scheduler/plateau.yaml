_target_: plateau
_doc_: A cut when the metric stops improving
patience: 2
_search_:
  factor: interval(0.1, 0.8)
