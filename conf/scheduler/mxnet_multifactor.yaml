_target_: multistep
_doc_: 'MXNet MultiFactorScheduler: drops one step after torch'
milestones: [50%, 75%]
gamma: 1.0
drop_after: true
warmup_start_lr: 0.0
_default_lr_: 0.01
