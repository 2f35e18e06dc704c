# @package _global_
# Which of the main optimizers trains a transformer best?
# Run it with: optrun compare experiment=language_optimizers
defaults:
  - override /workload: language
train:
  log_every: 4
hydra:
  sweeper:
    params:
      optimizer: adamw,lamb,momentum,lion,muon,soap,shampoo,normuon,adafactor,prodigy,mars,adopt
