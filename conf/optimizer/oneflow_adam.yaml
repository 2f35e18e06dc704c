_target_: adam
_doc_: OneFlow Adam
lr: 0.001
_search_:
  lr: tag(log, interval(0.0003, 0.1))
