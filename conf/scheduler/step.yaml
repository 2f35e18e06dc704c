_target_: step
_doc_: A drop at regular intervals
step_size: 30%
_search_:
  gamma: interval(0.05, 0.7)
