# @package _global_
# Does optrun reproduce MNIST-1D's published accuracies: linear 32%, MLP 68%, CNN 94%?
# The training settings are Greydanus and Kobak's, and the networks are optrun's presets.
defaults:
  - override /optimizer: adam
optimizer:
  lr: 0.01
data:
  examples: 5000
  val_fraction: 0
train:
  steps: 6000
  log_every: 10
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: linear,mlp,cnn
