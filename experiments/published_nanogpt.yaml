# @package _global_
# Does nanoGPT's recipe for a CPU reach its published validation loss on Tiny Shakespeare, 1.88 (Karpathy)?
# The text is downloaded, unless data.path names a copy.
defaults:
  - override /model: gpt
  - override /data: shakespeare
  - override /optimizer: adamw
  - override /scheduler: warmup_cosine
model:
  layers: 4
  heads: 4
  width: 128
  init_std: 0.02
data:
  context: 64
  test_fraction: 0
optimizer:
  lr: 0.001
  beta2: 0.99
  weight_decay: 0.1
  exclude_from_weight_decay: ['role:gain']
  clip_norm: 1
scheduler:
  warmup_steps: 100
  min_ratio: 0.1
train:
  steps: 2000
  batch_size: 12
  eval_every: 25%
  eval_examples: 512
