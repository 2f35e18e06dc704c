"""Checks that two ways to train give the same weights."""

import torch

from optrun import optim
from optrun._problems.feeds import batch_rows
from tests.support.datasets import data_of
from tests.support.optimizers import rule_of
from tests.support.tasks import TINY, as_overrides
from tests.support.trainers import capture_by_tracing, finish, trainer_for


def assert_stack_equals_library(name, options):
    """Check every trial of a stack against a torch loop that uses the library's optimizer."""
    task = [*TINY, "model.activation=tanh", "train.precision=float64"]
    if "dgc" in name:
        options = options | {"min_size": 8, "sparsity": [0.5, 0.8], "rampup_step": 8}
    if "soap" in name:
        # The softmax makes the last gradient singular along the classes, so SOAP must not rotate that side.
        task.append("data.classes=7")
        options = options | {"max_dimension": 6}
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
        noise = {"seed": spec.seed} if rule_of(name).noisy else {}
        optimizer = optim.create(name, net.double(), lr=spec.optimizer.lr, **options, **noise)
        scheduler = optim.LRScheduler(optimizer, "cosine", total_steps=20)
        x, y = map(torch.from_numpy, data.train)
        for batch in batch_rows(len(y), spec.seed, 32, 0, 20):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(x[batch].double()), y[batch]).backward()
            optimizer.step()
            scheduler.step()
        with optimizer.averaged():
            torch.testing.assert_close(actual, dict(net.state_dict()), rtol=1e-7, atol=1e-7)


def assert_graphed_equals_eager(monkeypatch, *overrides, task=TINY):
    """Check that the step which a CUDA graph would replay trains as the eager step does."""
    capture_by_tracing(monkeypatch)
    arguments = [*task, "train.precision=float64", "scheduler=cosine", "train.eval_every=10", *overrides]
    eager, graphed = trainer_for(*arguments), trainer_for(*arguments, graphed=True)
    torch.testing.assert_close(finish(graphed), finish(eager), rtol=1e-7, atol=1e-7)
    assert isinstance(graphed.runner.call, torch.fx.GraphModule), graphed.runner.note
