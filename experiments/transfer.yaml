# @package _global_
# Does the best rate stay where it is as the transformer grows wider, with and without muP (Yang et al., 2021)?
defaults:
  - override /workload: language
optimizer:
  beta1: 0.8
  beta2: 0.95
scheduler:
  warmup_steps: 30%
train:
  steps: 200
  eval_every: 25%
  log_every: 2
  keep_last: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer: adamw,muon
      model.base_width: null,32
      model.width: 32,64,128,256
      optimizer.lr: 0.0005,0.001,0.002,0.004,0.008,0.016,0.032,0.064,0.128
      seed: 0,1
