# @package _global_
# Does one hidden layer of 100 reach Fashion-MNIST's published 87.1% (Xiao, Rasul and Vollgraf)?
defaults:
  - override /optimizer: adam
  - override /data: fashion_mnist
optimizer:
  lr: 0.001
model:
  hidden: [100]
data:
  val_fraction: 0
train:
  steps: 5000
  batch_size: 200
  log_every: 10
