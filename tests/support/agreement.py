"""Checks that two ways to train give the same weights."""

import torch

from optrun import optim
from optrun._problems.feeds import batch_rows
from optrun._updates import kernels
from tests.support.datasets import data_of
from tests.support.tasks import TINY, as_overrides
from tests.support.trainers import finish, run_trace, trainer_for


def assert_stack_equals_library(name, options):
    options = options | ({"min_size": 8, "sparsity": [0.5, 0.8], "rampup_step": 8} if "dgc" in name else {})
    # The softmax makes the last gradient singular along the classes, so SOAP must not rotate that side.
    model = ["model.activation=tanh", "train.precision=float64"]
    task = [*TINY, *model] + ["optimizer.max_dimension=6", "data.classes=7"] * (name == "soap")
    options |= {"max_dimension": 6} if name == "soap" else {}
    sweep = ["optimizer.lr=0.01,0.003", "seed=0,1", "scheduler=cosine"]
    trainer = trainer_for(*task, f"optimizer={name}", *as_overrides(options), *sweep)
    for trial, actual in finish(trainer).items():
        spec = trainer.specs[trial]
        data = data_of(spec)
        torch.manual_seed(spec.seed)
        net = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Tanh(), torch.nn.Linear(6, data.outputs))
        initial = trainer.objective.initial_weights(spec.seed)
        torch.testing.assert_close(initial, dict(net.state_dict()))
        net.load_state_dict(initial)
        noise = {"seed": spec.seed} if "sgld" in name else {}
        optimizer = optim.create(name, net.double(), lr=spec.optimizer.lr, **options, **noise)
        scheduler = optim.LRScheduler(optimizer, "cosine", total_steps=20)
        x, y = (torch.from_numpy(each) for each in data.train)
        for batch in batch_rows(len(y), spec.seed, 32, 0, 20):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(x[batch].double()), y[batch]).backward()
            optimizer.step()
            scheduler.step()
        with optimizer.averaged():
            torch.testing.assert_close(actual, dict(net.state_dict()), rtol=1e-7, atol=1e-7)


def assert_trace_equals_eager(monkeypatch, *overrides, task=TINY):
    monkeypatch.setattr(kernels, "load", run_trace)
    arguments = [
        *task,
        "train.precision=float64",
        "scheduler=cosine",
        "train.eval_every=10",
        "train.compile=true",
        *overrides,
    ]
    eager, traced = trainer_for(*arguments), trainer_for(*arguments, compiled=True)
    traced.run_segment()
    assert traced.runner.prepare(1, may_build=True) and traced.runner.call
    torch.testing.assert_close(finish(traced), finish(eager), rtol=1e-7, atol=1e-7)
