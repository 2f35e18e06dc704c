"""State dicts and pickles of release 0.2.0 load, and train on as they did in that release."""

import pickle
import zipfile

import pytest
import torch

from optrun import optim
from tests.fixtures.make_release_0_2 import LIBRARY, PLATEAU, new_model, take_steps
from tests.support.paths import FIXTURES

STORED = zipfile.Path(FIXTURES / "release_0_2.zip", "library/")


def saved_state(name):
    with (STORED / f"{name}.pt").open("rb") as file:
        return torch.load(file, weights_only=True)


def assert_continues(name, model, optimizer, scheduler):
    take_steps(model, optimizer, scheduler, range(5, 10), reports_metric=LIBRARY[name][1] is PLATEAU)
    torch.testing.assert_close(model.state_dict(), saved_state(name)["expected"], rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", LIBRARY)
def test_state_dicts_continue(name):
    make_optimizer, (schedule, options) = LIBRARY[name]
    model, saved = new_model(), saved_state(name)
    optimizer = make_optimizer(model)
    scheduler = optim.LRScheduler(optimizer, schedule, **options)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    scheduler.load_state_dict(saved["scheduler"])
    assert_continues(name, model, optimizer, scheduler)


@pytest.mark.parametrize("name", LIBRARY)
def test_pickles_continue(name):
    assert_continues(name, *pickle.loads((STORED / f"{name}.pickle").read_bytes()))
