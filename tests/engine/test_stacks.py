"""Which trials share a stack."""

from optrun._data import Datasets
from optrun._launch.planning import plan_stacks
from tests.support.configs import specs_for
from tests.support.tasks import TINY
from tests.support.trainers import trainer_for


def planned(*overrides):
    specs = specs_for(*overrides)
    stacks, _ = plan_stacks(specs, range(len(specs)), Datasets(), is_local=True)
    return stacks


def test_stacks_are_sized_by_bytes():
    small, large = (planned("seed=range(64)", f"model.hidden=[{width}]") for width in (4, 2000))
    assert len(small) < len(large)
    assert sorted(trial for stack in large for trial in stack.trials) == list(range(64))


def test_a_diverged_trial_leaves_its_stack():
    trainer = trainer_for(*TINY, "optimizer=sgd", "optimizer.lr=0.1,1e30,0.2")
    while trainer.step < 10:
        trainer.run_segment()
    assert trainer.live == [0, 2] and all(len(w) == 2 for w in trainer.runner.stack.weights.values())
