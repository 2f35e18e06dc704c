# @package _global_
# Does the shape of the decay matter, or only that there is one?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      scheduler: constant,cosine,linear,wsd,plateau
      optimizer.lr: 0.003,0.01,0.03
      seed: 0,1,2
