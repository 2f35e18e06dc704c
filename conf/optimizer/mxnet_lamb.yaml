_target_: lamb
_doc_: 'MXNet LAMB: optional bounds on the weight norm'
lr: 0.001
round_squares: true
_search_:
  lr: tag(log, interval(0.001, 0.1))
