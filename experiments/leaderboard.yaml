# @package _global_
# Which of the main optimizers is best on each of three workloads? `settings=leaderboard` has its choices.
# Run it with: optrun compare experiment=leaderboard
compare:
  baseline: adamw
train:
  log_every: 10
hydra:
  sweeper:
    params:
      workload: language,llama,teacher
      optimizer: adamw,momentum,lion,lamb,adafactor,mars,muon,normuon,muon_h,scion,shampoo,soap,soap_h,kl_soap,kl_soap_h,kron,kron_h
