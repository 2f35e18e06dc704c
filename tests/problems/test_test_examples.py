"""train.test_examples limits the evaluation of the test split, and changes nothing else."""

from pathlib import Path

import pytest
import torch
from torch import nn

from optrun._config.trials import with_values
from optrun._spec.maker import SpecMaker
from tests.support.configs import specs_for
from tests.support.datasets import data_of
from tests.support.tasks import IN_TORCH, SMALL_TEXT, TASK, TINY, TINY_GPT
from tests.support.trainers import finish, trainer_for, trainer_of

CODE = """
from torch import nn


class Small(nn.Linear):
    def forward(self, x):
        assert self.training or len(x) <= 40, "out of memory"
        return super().forward(x)


def small(in_features, out_features):
    return Small(in_features, out_features)


def root(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets).sqrt()
"""


@pytest.fixture
def own_code():
    Path("mine.py").write_text(CODE)


def scores_of(*overrides):
    trainer = trainer_for(*overrides)
    finish(trainer)
    return trainer.objective.evaluate(trainer.runner.evaluated_weights(20), ("val", "train", "test"))


@pytest.mark.parametrize("path", [IN_TORCH, "train.compile=true"])
@pytest.mark.parametrize("task", [TINY, TINY_GPT], ids=["mlp", "gpt"])
@pytest.mark.parametrize(("usual", "of_test"), [(5, 21), (21, 5), (5, "all"), ("all", 5), (5, 10**6)])
def test_it_takes_the_place_of_eval_examples_in_the_test_split_alone(task, path, usual, of_test):
    scores = scores_of(*task, path, f"train.eval_examples={usual}", f"train.test_examples={of_test}")
    without, everywhere = (scores_of(*task, path, f"train.eval_examples={n}") for n in (usual, of_test))
    assert without["test_loss"] != pytest.approx(everywhere["test_loss"], rel=1e-4)
    for name, values in scores.items():
        is_of_test = name.startswith("test")
        assert values == (pytest.approx(everywhere[name], rel=1e-5) if is_of_test else without[name])


def test_a_module_gets_no_more_examples_at_once_than_eval_examples_allowed(own_code):
    task = (*TASK, "model=mine.small", "train.eval_examples=40")
    assert scores_of(*task, "train.test_examples=all")["test_loss"] != scores_of(*task)["test_loss"]


def test_a_loss_that_is_no_mean_gets_the_test_split_in_parts_of_eval_examples(own_code):
    limits = ("train.eval_examples=40", "train.test_examples=all")
    [spec] = specs_for(*TASK, "model=linear", "train.loss=mine.root", *limits)
    trainer = trainer_of([spec])
    weight, bias = finish(trainer)[0].values()
    x, y = map(torch.from_numpy, data_of(spec).test)
    parts = len(y) // 40
    assert parts > 1 and len(y) % 40 == 0
    losses = nn.functional.cross_entropy(x @ weight.T + bias, y, reduction="none")
    expected = losses.reshape(40, parts).mean(0).sqrt().mean().item()
    assert trainer.progress.outcomes[0].summary.metrics["test_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("task", [TINY, TINY_GPT], ids=["mlp", "gpt"])
@pytest.mark.parametrize("value", [None, 3, 10**6, "all"])
def test_a_problem_says_how_many_test_examples_it_scores(task, value):
    maker = SpecMaker()
    [spec] = specs_for(*task, "train.eval_examples=7", maker=maker)
    spec = with_values(spec, {"train.test_examples": value}, maker)
    assert spec.problem.test_examples_scored() == len(trainer_of([spec]).objective.feed.evaluated("test"))


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (["workload=rosenbrock"], "on a surface"),
        ([*SMALL_TEXT, "model=gpt", "data.test_fraction=0"], "no test"),
    ],
)
def test_it_is_idle_without_a_test_split(refused, task, reason):
    assert specs_for(*task)[0].problem.test_examples_scored() == 0
    assert reason in refused(*task, "train.test_examples=5")


@pytest.mark.parametrize("value", ["0", "1.5", "most"])
def test_other_values_are_refused(refused, value):
    assert "a whole number from 1, or all" in refused(*TINY, f"train.test_examples={value}")
