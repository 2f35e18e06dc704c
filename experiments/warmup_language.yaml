# @package _global_
# Do warmup and qk_norm let a transformer take a higher rate (Wortsman et al., 2023)?
defaults:
  - override /workload: language
model:
  init_std: 0.02  # GPT-2's
train:
  log_every: 4
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: 0.001,0.002,0.004,0.008,0.016,0.032,0.064,0.128
      scheduler: cosine,warmup_cosine
      model.qk_norm: false,true
      seed: 0,1,2
