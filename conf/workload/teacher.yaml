# @package _global_
# An MLP learns a fixed random MLP, from ill-scaled inputs and too many examples to overfit
defaults:
  - override /model: mlp
  - override /data: teacher
  - override /scheduler: warmup_cosine
train:
  steps: 2000
  batch_size: 100
  eval_examples: 4096
rank_by: val_loss
