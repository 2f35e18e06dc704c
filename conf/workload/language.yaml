# @package _global_
# A GPT of about 30,000 parameters on a generated language, with too many characters to overfit
defaults:
  - override /model: gpt
  - override /data: language
  - override /scheduler: warmup_cosine
optimizer:
  clip_norm: 1
  _search_:
    only:  # these two are best at the upper end of their presets' ranges
      momentum:
        lr: tag(log, interval(0.01, 3))
      lion:
        weight_decay: tag(log, interval(0.01, 10))
train:
  steps: 800
  batch_size: 16
  eval_every: 10%
  eval_examples: 256
rank_by: val_loss
