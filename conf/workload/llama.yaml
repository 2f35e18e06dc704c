# @package _global_
# workload=language with Llama's block
defaults:
  - language
  - override /model: llama
