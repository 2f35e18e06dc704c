"""Training with the engine alone, without a command or a run folder."""

import io

import torch

from optrun import _data
from optrun._engine.protocol import Job
from optrun._engine.trainer import Trainer
from optrun._launch.runner_choice import RunnerChoice
from optrun._store.plan import StackPlan
from tests.support.configs import specs_for
from tests.support.datasets import data_of


def trainer_of(specs, graphed=False):
    """Return a trainer that has all these trials in one stack."""
    runner = (
        "graphed" if graphed else RunnerChoice(specs, _data.Datasets(), is_local=False).runner(len(specs))
    )
    is_shared = len({spec.seed for spec in specs}) == 1
    plan = StackPlan(list(range(len(specs))), 1, is_shared, 0, runner, runner)
    return Trainer(Job(plan, specs, None, 1), data_of(specs[0]))


def trainer_for(*overrides, graphed=False):
    return trainer_of(specs_for(*overrides), graphed)


_traces = {}


def run_trace(name, program, device):
    """Stand in for `kernels.load`, and interpret the graph that it would compile."""
    from optrun._updates import inductor  # slow to load

    if name not in _traces:
        _traces[name], _ = program.trace()
        inductor.compute_once(_traces[name], program.numbers)
    return lambda tensors: _traces[name](*tensors)


def finish(trainer):
    """Train to the end, and return each trial's weights, or None where it has none."""
    while trainer.live:
        trainer.run_segment()
    outcomes = trainer.progress.outcomes
    return {
        trial: outcome.weights and torch.load(io.BytesIO(outcome.weights))
        for trial, outcome in outcomes.items()
    }
