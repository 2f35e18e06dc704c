_target_: exponential
_doc_: A factor gamma for each step_size steps
gamma: 0.998
_search_:
  gamma: tag(near_one, interval(0.99, 0.9999))
