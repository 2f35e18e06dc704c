# @package _global_
# Does full-batch gradient descent raise the sharpness to 2/lr, and then hold it there (Cohen et al., 2021)?
defaults:
  - override /optimizer: sgd
  - override /data: chebyshev
optimizer:
  lr: 0.05
model:
  hidden: [16, 16]
  activation: tanh
train:
  steps: 8000
  batch_size: 20
  probes: [sharpness]
  probe_every: 50
