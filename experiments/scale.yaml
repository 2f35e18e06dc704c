# @package _global_
# Do the leads of Muon and SOAP over AdamW hold in a wider model, and in a longer run?
# Run it with: optrun compare experiment=scale
defaults:
  - override /workload: language
model:
  base_width: 32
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
