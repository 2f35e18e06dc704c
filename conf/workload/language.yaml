# @package _global_
# A GPT of about 30,000 parameters on a generated language, with too many characters to overfit
defaults:
  - override /model: gpt
  - override /data: language
  - override /scheduler: warmup_cosine
optimizer:
  clip_norm: 1
train:
  steps: 800
  batch_size: 16
  eval_every: 10%
  eval_examples: 256
rank_by: val_loss
