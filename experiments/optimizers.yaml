# @package _global_
# Which of the main optimizers is best on MNIST-1D? Run it with: optrun compare experiment=optimizers
defaults:
  - override /scheduler: warmup_cosine
train:
  log_every: 10
hydra:
  sweeper:
    params:
      optimizer: adamw,lamb,momentum,lion,muon,soap
