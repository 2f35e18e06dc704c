_target_: sgld
_doc_: MXNet SGLD
lr: 0.01
_search_:
  lr: tag(log, interval(1e-06, 0.01))
