"""Stepping the library's optimizers on bare tensors, with random gradients."""

import torch

from optrun import optim
from optrun._rules import find_rule
from optrun._schema import presets

SHAPES = {"fc.weight": (5, 5), "fc.bias": (5,), "norm.gamma": (5,), "conv.weight": (4, 2, 2), "zero": (3,)}
# These options switch on the shared stages that wrap every rule.
WRAPPED = {
    "weight_decay": 0.05,
    "grad_scale": 0.7,
    "clip_value": 0.3,
    "clip_norm": 0.4,
    "clip_norm_per_tensor": 0.3,
    "lookahead_steps": 3,
    "average": "ema",
    "lr_multipliers": [["bias", 0.5]],
}
# These take a value between 0 and 1 into an option's range.
FACTORS = {"lr": 0.02, "beta2_decay": -1, "lr_power": -1, "d": 2, "growth_rate": 2}


def rule_of(name):
    return find_rule(presets.load_preset("optimizer", name)["_target_"])


def make_params(dtype=torch.float64, shapes=SHAPES):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator).to(dtype) * (name != "zero")
        for name, shape in shapes.items()
    }


def create(name, params, **options):
    torch.default_generator.manual_seed(0)  # torch.manual_seed visits every kind of device, slowly
    return optim.create(name, params.items(), **options)


def take_steps(optimizer, steps, sparse=False, vary_lr=False):
    """Step on gradients that depend only on the step's number, and return the averaged weights."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in steps:
        generator = torch.Generator().manual_seed(step + 1)
        if vary_lr:
            optimizer.set_lr(optimizer.get_lr() * 1.1)
        for param in params:
            grad = (torch.randn(param.shape, generator=generator) / (1 + step)).to(param)
            if sparse:
                grad[step % len(grad)] = 0
            param.grad = grad.to_sparse(1) if sparse else grad
        optimizer.step()
    with optimizer.averaged():
        return [param.clone() for param in params]


def trajectory(make, shapes=((5, 5), (5,)), steps=20, finish=None):
    """Return the tensors after the optimizer `make(params)` has stepped on seeded gradients."""
    generator = torch.Generator().manual_seed(0)
    params = [
        torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_() for shape in shapes
    ]
    optimizer = make(params)
    for _ in range(steps):
        for param in params:
            noise = torch.randn(param.shape, generator=generator, dtype=torch.float64)
            param.grad = noise + 0.1 * param.detach()
        optimizer.step()
    return finish(optimizer, params) if finish else params


def adam_options(rng):
    return {"betas": (rng.uniform(0.5, 0.95), rng.uniform(0.7, 0.999)), "eps": 10 ** rng.uniform(-8, -1)}
