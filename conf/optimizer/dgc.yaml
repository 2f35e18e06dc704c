_target_: dgc
_doc_: 'Deep gradient compression: top-k momentum, on one worker'
lr: 0.05
sparsity: [0.75, 0.9375, 0.984375, 0.996]
rampup_step: 400
min_size: 1024
_class_: {name: DGC, lr: 0.1}
_search_:
  lr: tag(log, interval(0.003, 1))
  weight_decay: tag(log, interval(1e-05, 0.01))
