# Only the choices are made here. `optrun --cfg job` prints every key with its default.
defaults:
  - optimizer: adamw
  - scheduler: constant
  - model: mlp
  - data: mnist1d
  - cluster: local
  - _self_
  - workload: null
  - experiment: null
