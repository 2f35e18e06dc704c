# @package _global_
# The CNN on MNIST-1D
defaults:
  - override /model: cnn
  - override /data: mnist1d
  - override /scheduler: warmup_cosine
train:
  steps: 2000
  batch_size: 100
rank_by: val_accuracy
