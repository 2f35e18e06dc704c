_target_: polynomial
_doc_: 'MXNet PolyScheduler: power 2'
power: 2.0
warmup_start_lr: 0.0
_default_lr_: 0.01
