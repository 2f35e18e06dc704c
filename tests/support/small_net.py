"""A network of two layers, and a torch loop that trains it."""

import copy

import torch


def small_net():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))


def backward(net, step=0):
    net.zero_grad()
    x = torch.randn(8, 3, generator=torch.Generator().manual_seed(step)).to(net[0].weight)
    loss = net(x).square().mean()
    loss.backward()
    return loss


def train(net, optimizer, steps):
    for step in steps:
        backward(net, step)
        optimizer.step()
    return copy.deepcopy(net.state_dict())


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
