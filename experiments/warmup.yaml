# @package _global_
# Does warmup rescue a rate that is too high?
defaults:
  - override /optimizer: momentum
  - override /scheduler: cosine
train:
  steps: 1000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      scheduler: cosine,warmup_cosine
      optimizer.lr: 0.03,0.1,0.2,0.3,0.5,1.0
      seed: 0,1,2
