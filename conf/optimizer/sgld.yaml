_target_: sgld
_doc_: 'Langevin dynamics: samples from exp(−loss/temperature)'
lr: 1.0e-05
_class_: {name: SGLD, lr: 0.01}
_search_:
  lr: tag(log, interval(1e-06, 0.01))
