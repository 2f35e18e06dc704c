# @package _global_
# How does the best rate move with the batch size, at equal examples seen?
defaults:
  - override /workload: teacher
train:
  log_every: 1%
search:
  zip: [train.batch_size, train.steps]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.batch_size: 16,64,256,1024
      optimizer.lr: 0.002,0.004,0.008,0.016,0.032,0.064,0.128,0.256
      train.steps: 16000,4000,1000,250
      seed: 0,1
