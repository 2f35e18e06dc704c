"""The user's `torch.nn.Module` as a model.

A lone trial trains a real instance (real.py). Trials are stacked under `vmap` (stacked.py) only where a
rehearsal has shown that this gives the same numbers.
"""
