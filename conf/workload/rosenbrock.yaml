# @package _global_
# Rosenbrock's curved valley, from (−2, 2), with a figure of the paths
defaults:
  - override /model: surface
  - override /data: none
  - override /scheduler: constant
model:
  function: rosenbrock
optimizer:
  _search_:
    lr: tag(log, interval(1e-5, 10))  # the walls are steep, so SGD needs far lower rates than on a network
    weight_decay: null  # it would move the minimum
    only:
      prodigy:
        lr: null  # it finds its own
train:
  steps: 10000
rank_by: train_loss
