"""The text of a user's module, with an optimizer, a rule, a schedule and two models."""

CODE = """
import os

import torch
from torch import nn

import optrun


class Counting(torch.optim.SGD):
    def __init__(self, params, lr, boost=1):
        assert [tuple(param.shape) for param in params] == [(6, 6), (6,), (6, 6), (6,)]
        super().__init__(params, lr * boost)
        self.calls = 0  # not in the state dict

    def step(self, closure):
        self.calls += 1
        if self.calls % 3:
            super().step(closure)


@optrun.rule
def heavy_ball(p, momentum=0.9):
    return p.state("m").mul_(momentum).add_(p.grad)


def halving(step, every=5):
    if every == 0 and step == 12:
        raise RuntimeError("no schedule today")
    if every == -1 and step == 12:
        os._exit(3)
    return 0.5 ** (step // max(every, 1))


def plain(in_features, out_features, width=6):
    return nn.Sequential(nn.Linear(in_features, width), nn.ReLU(), nn.Linear(width, out_features))


def noisy(in_features, out_features):
    return nn.Sequential(nn.BatchNorm1d(in_features), nn.Dropout(0.2), plain(in_features, out_features))
"""
