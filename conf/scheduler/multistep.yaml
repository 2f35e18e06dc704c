_target_: multistep
_doc_: A drop at each milestone
milestones: [50%, 75%]
_search_:
  gamma: interval(0.05, 0.7)
