_target_: rmsprop
_doc_: 'OneFlow RMSprop: eps inside the root'
lr: 0.001
eps_inside_root: true
_search_:
  lr: tag(log, interval(0.0003, 0.1))
