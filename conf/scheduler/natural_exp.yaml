_target_: natural_exp
_doc_: Exponential decay, given by its rate
gamma: 0.002
_search_:
  gamma: tag(log, interval(0.0001, 0.01))
