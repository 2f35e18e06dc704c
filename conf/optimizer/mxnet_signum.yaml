_target_: signum
_doc_: MXNet Signum
lr: 0.01
_search_:
  lr: tag(log, interval(0.0001, 0.03))
