_target_: ftrl
_doc_: 'OneFlow Ftrl: the exponent is +lr_power, so the usual FTRL needs lr_power=0.5'
lr: 0.001
initial_accumulator: 0.1
negate_lr_power: false
weight_decay_mode: coupled
_search_:
  lr: tag(log, interval(0.01, 10))
