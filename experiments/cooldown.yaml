# @package _global_
# Do cooldowns that branch from one constant run match a cosine of each length (Hägele et al., 2024)?
defaults:
  - override /workload: language
model:
  init_std: 0.02  # GPT-2's
optimizer:  # as a comparison tunes them from there
  beta1: 0.8
  beta2: 0.974
  weight_decay: 0.027
scheduler:
  warmup_steps: 300
train:
  eval_every: 160
  log_every: 8
  test_examples: 8192
  keep_last: false
search:
  branch: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      scheduler: cosine,wsd
      train.steps: 800,1600,2400,3200
      optimizer.lr: 0.007,0.01,0.014,0.02,0.028,0.04,0.056
      seed: 0,1,2,3
