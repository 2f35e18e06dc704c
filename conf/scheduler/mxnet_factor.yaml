_target_: step
_doc_: 'MXNet FactorScheduler: drops one step after torch'
step_size: 30%
gamma: 1.0
min_lr: 1.0e-08
drop_after: true
warmup_start_lr: 0.0
_default_lr_: 0.01
