# @package _global_
# How does the best rate move with width, with and without scaling the hidden rates by 1/width?
defaults:
  - override /workload: teacher
train:
  steps: 1000
  log_every: 10
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: 0.002,0.004,0.008,0.016,0.032,0.064,0.128
      model.hidden: '[32,32,32],[128,128,128],[512,512,512]'
      optimizer.lr_multipliers: "[],[[role:hidden,'${eval:32/${model.hidden[0]}}']]"
