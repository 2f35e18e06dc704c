"""Recent optimizers against their authors' code, torch or pytorch_optimizer, and on awkward gradients."""

import random

import adopt
import pytest
import torch
from test_against_peers import adam_options, trajectory

from optrun import optim

SHAPES = ((5, 5), (7, 3), (4, 2, 3), (5,), ())
SEEDS = range(5)


def drawn(seed, draw):
    """Seed 0 compares the defaults."""
    r = random.Random(seed)
    return draw(r) | {"weight_decay": r.choice([0.05, 0.5])} if seed else {}


def assert_same_path(ours, theirs, shapes=SHAPES, tolerance=1e-10):
    actual, expected = trajectory(ours, shapes), trajectory(theirs, shapes)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("is_decoupled", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.filterwarnings("ignore:.*(is_compiling|health_check)")
def test_adopt_equals_its_authors(seed, is_decoupled):
    options = drawn(seed, lambda r: adam_options(r) | {"lr": r.uniform(0.01, 0.1)})
    ours = {"weight_decay_mode": "decoupled", "clip_power": None} if is_decoupled else {}
    theirs = {"decouple": True, "clip_lambda": None} if is_decoupled else {}
    assert_same_path(
        lambda params: optim.ADOPT(params, **options, **ours),
        lambda params: adopt.ADOPT(params, **options, **theirs),
    )
