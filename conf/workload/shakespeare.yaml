# @package _global_
# A GPT of about 30,000 parameters on Tiny Shakespeare
defaults:
  - override /model: gpt
  - override /data: shakespeare
  - override /scheduler: warmup_cosine
optimizer:
  clip_norm: 1
train:
  steps: 800
  batch_size: 16
  eval_every: 10%
  eval_examples: 256
rank_by: val_loss
