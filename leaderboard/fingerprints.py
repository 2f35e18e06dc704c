"""A few numbers that change when a formula, a default, a model or the data does. A test compares them."""

import tempfile
import warnings
from pathlib import Path

import torch

import optrun
from optrun import optim
from optrun._schema.settings import Compare, Search

FILE = Path(__file__).with_name("fingerprints.json")
_STEPS = 25  # past two refreshes of a preconditioner
# Square, so that the gradients have full rank and no eigenbasis is left to rounding.
_SHAPES = {"embedding": (4, 4), "input": (4, 4), "hidden": (4, 4), "output": (4, 4), "gain": (4,)}


def of(settings):
    names = dict.fromkeys(name for workload in settings.values() for name in workload["optimizers"])
    return {
        "protocol": of_protocol(),
        "workloads": {name: of_workload(name) for name in settings},
        "optimizers": {name: of_optimizer(name) for name in names},
    }


def of_protocol():
    return {"trials": Search.trials, "tunings": Compare.tunings}


def of_workload(name):
    """Return the losses after a few steps of SGD."""
    short = ["optimizer=sgd", "optimizer.lr=0.01", "train.steps=10", "train.precision=float64"]
    # So short a run is warned of as collapsed.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        [row] = optrun.run(f"workload={name}", *short, f"out={folder}/run")
    return [row["train_loss"], row["val_loss"]]


def of_optimizer(name):
    """Return how far a tensor of each role moves on seeded gradients."""
    generator = torch.Generator().manual_seed(0)
    first = {role: torch.randn(shape, generator=generator).double() for role, shape in _SHAPES.items()}
    tensors = {role: tensor.clone() for role, tensor in first.items()}
    with torch.random.fork_rng():
        torch.manual_seed(0)  # for a rule that adds noise
        groups = [{"params": [tensor], "role": role} for role, tensor in tensors.items()]
        optimizer = optim.create(name, groups, lr=0.01, weight_decay=0.1)
    for _ in range(_STEPS):
        for tensor in tensors.values():
            tensor.grad = torch.randn(tensor.shape, generator=generator).double()
        optimizer.step()
    return [float((tensors[role] - first[role]).norm()) for role in _SHAPES]
