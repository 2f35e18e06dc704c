# @package _global_
# Do the leads of Muon and SOAP over AdamW hold in a wider model, and in a longer run?
# Run it with: optrun compare experiment=scale
defaults:
  - override /workload: language
model:
  base_width: 32
  init_std: null  # 1/√width. From 0.02, muP would give the wider models far too small weights
train:
  log_every: 5
compare:
  baseline: adamw
  by: [model.width, train.steps]
  carry: true
  seeds: 2
hydra:
  sweeper:
    params:
      optimizer: adamw,muon,soap
      model.width: 32,64,128
      train.steps: 300,900
