# @package _global_
# How much weight decay does AdamW want, and does that depend on the rate?
defaults:
  - override /scheduler: cosine
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: 0.003,0.01,0.03
      optimizer.weight_decay: 0.003,0.03,0.1,0.3,1.0
      seed: 0,1,2
