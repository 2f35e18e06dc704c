# @package _global_
# Rosenbrock's curved valley, from (−2, 2), with a figure of the paths
defaults:
  - override /model: surface
  - override /data: none
  - override /scheduler: constant
model:
  function: rosenbrock
train:
  steps: 10000
rank_by: train_loss
