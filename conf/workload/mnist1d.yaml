# @package _global_
# The default MLP on MNIST-1D
defaults:
  - override /model: mlp
  - override /data: mnist1d
  - override /scheduler: warmup_cosine
train:
  steps: 2000
  batch_size: 100
rank_by: val_accuracy
