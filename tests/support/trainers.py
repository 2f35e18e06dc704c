"""Training with the engine alone, without a command or a run folder."""

import io

import torch
from torch.utils._pytree import tree_leaves

from optrun import _data
from optrun._engine.protocol import Job
from optrun._engine.trainer import Trainer
from optrun._launch.runner_choice import RunnerChoice
from optrun._store.plan import StackPlan
from tests.support.configs import specs_for
from tests.support.datasets import data_of


def trainer_of(specs, graphed=False):
    """Return a trainer that has all these trials in one stack."""
    choice = RunnerChoice(specs, _data.Datasets(), is_local=False)
    runner = "graphed" if graphed else choice.runner(len(specs))
    native = choice.is_native(threads=1) and not graphed
    is_shared = len({spec.seed for spec in specs}) == 1
    plan = StackPlan(list(range(len(specs))), 1, is_shared, 0, runner, runner, native)
    return Trainer(Job(plan, specs, None, 1), data_of(specs[0]))


def trainer_for(*overrides, graphed=False):
    return trainer_of(specs_for(*overrides), graphed)


def capture_by_tracing(monkeypatch):
    """Let the graphed runner work on a CPU. Like a CUDA graph, a trace keeps addresses and Python values."""
    monkeypatch.setattr("optrun._engine.graphed._captured", _traced)


def plan_as_for_a_gpu(monkeypatch):
    """Let a command that trains in this process use the runner that it would use on a GPU."""
    capture_by_tracing(monkeypatch)
    monkeypatch.setattr(RunnerChoice, "runner", lambda choice, trials: choice.cuda_runner())
    monkeypatch.setattr(RunnerChoice, "is_native", lambda choice, threads: False)


def _traced(step, warm_up, device):
    from torch.fx.experimental.proxy_tensor import make_fx  # slow to load

    warm_up()
    saved = [(tensor, tensor.clone()) for tensor in tree_leaves(step.args)]
    try:
        return make_fx(lambda: step())()
    finally:
        for tensor, before in saved:  # tracing takes the step, and capturing does not
            tensor.copy_(before)


_traces = {}


def run_trace(name, program, device):
    """Stand in for `kernels.load`, and interpret the fused kernel that it would compile."""
    from optrun._updates import inductor  # slow to load

    if name not in _traces:
        _traces[name], _ = program.trace()
        inductor.compute_once(_traces[name], program.numbers)
    return lambda tensors: _traces[name](*tensors)


def finish(trainer):
    """Train to the end, and return each trial's weights, or None where it has none."""
    while trainer.live:
        trainer.runner.prepare(trainer.step)
        trainer.run_segment()
    outcomes = trainer.progress.outcomes
    return {
        trial: outcome.weights and torch.load(io.BytesIO(outcome.weights))
        for trial, outcome in outcomes.items()
    }
