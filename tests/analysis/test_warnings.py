"""Results that look like any others, and are flagged."""

from pathlib import Path

import numpy as np
import pytest

from optrun._analysis.pooling import settings_of
from optrun._figures.standard import against_options
from optrun._schema.metrics import VAL_LOSS
from optrun._store.folder import RunFolder
from optrun._store.trial import trials_in
from tests.support.configs import specs_for
from tests.support.figures import legend_of
from tests.support.folders import summary
from tests.support.tasks import TINY, TINY_GPT

LEARNS = (*TINY, "train.steps=100")
DEAD = ("optimizer=sgd", "optimizer.weight_decay=5", "optimizer.exclude_from_weight_decay=[bias]")
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        LEARNS,
        (*LEARNS, "train.loss=mse"),
        (*LEARNS, "data.val_fraction=0"),
        ("data=regression", "model.hidden=[16]", "train.steps=300"),
    ],
)
def test_a_run_that_ends_as_a_constant_is_flagged(cli, task):
    assert "collapsed" not in cli(*task).out
    assert "This run completed but collapsed" in cli(*task, *DEAD, "optimizer.lr=0.1", "out=run").out
    assert summary("run")["status"] == "completed"


def test_a_language_model_that_learnt_nothing_is_flagged(cli):
    assert "collapsed" in cli(*TINY_GPT, "optimizer.lr=0").out


def test_the_majoritys_accuracy_with_a_better_loss_is_no_collapse(cli):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(4000, 1))
    np.savez("rare.npz", x=x, y=(rng.random(4000) < 0.3 * x[:, 0]).astype(int))
    assert "collapsed" not in cli("data=npz", "data.path=rare.npz", "model=linear", "train.steps=400").out


@pytest.mark.parametrize(
    ("task", "is_all_adamw"),
    [
        (("workload=rosenbrock",), True),
        ((*TINY, "optimizer.adamw_for=[weight]"), True),
        (TINY, False),
    ],
)
def test_it_says_if_muon_gets_no_tensor(task, is_all_adamw):
    [spec] = specs_for(*task, "optimizer=muon")
    assert any("trains as AdamW does" in note for note in spec.notes) == is_all_adamw


def test_a_sweep_marks_its_collapsed_settings_also_in_the_report(cli):
    output = cli("-m", *LEARNS, "optimizer.lr=0,0.01", "seed=0,1", "out=run").out
    assert "0/2, 2 collapsed" in output and "2 of 4 trials completed but collapsed" in output
    cli("report", "run")
    assert "2 of 4 trials completed but collapsed" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_final_loss_far_above_its_best_is_flagged(cli):
    assert "far above its best" in cli("data.examples=5000", "train.steps=1500").out
    assert "far above" not in cli("data.examples=5000", "train.steps=100").out


def test_unequal_examples_in_equal_epochs_are_pointed_out(cli):
    rng = np.random.default_rng(0)
    np.savez("data.npz", x=rng.normal(size=(100, 2)), y=np.arange(100) % 2)
    task = ("-m", "data=npz", "data.path=data.npz", "data.val_fraction=0", "data.test_fraction=0.2")
    output = cli(*task, "train.epochs=2", "train.batch_size=10,50", "out=run").out
    assert "100 examples at train.batch_size=50, and 160 at 10" in output
    assert "drops its incomplete batch" in cli("report", "run").out
    assert "incomplete" not in cli(*task, "train.epochs=2", "train.batch_size=10,40").out
    assert "incomplete" not in cli(*task, "train.epochs=1,2", "train.batch_size=50").out


def test_a_comparison_flags_a_candidate_that_collapsed(cli):
    candidates = ("optimizer.lr=0,0.01", "search.trials=1", "compare.tunings=1", "compare.seeds=2")
    output = cli("compare", *LEARNS, *candidates).out
    assert "lr=0: 2 of 2 seeds completed but collapsed" in output and output.count("collapsed") == 1


@pytest.mark.filterwarnings("error")
def test_a_figure_with_one_score_left_has_a_proper_axis(cli):
    cli("-m", *LEARNS, "optimizer.lr=1e-6,0.01", "seed=0,1", "out=run")
    low, high = (
        against_options(settings_of(trials_in(RunFolder.open(Path("run")))), VAL_LOSS).axes[0].get_xlim()
    )
    assert low < 1e-6 < 0.01 < high


def test_a_collapsed_setting_does_not_stretch_the_figures_axis(cli):
    cli("-m", *LEARNS, "optimizer.lr=0,0.01,0.02", "out=run")
    figure = against_options(settings_of(trials_in(RunFolder.open(Path("run")))), VAL_LOSS)
    assert summary("run/1")["val_loss"] < figure.axes[0].get_ylim()[1] < summary("run/0")["val_loss"]
    assert legend_of(figure)[-1] == "collapsed, off the scale"
