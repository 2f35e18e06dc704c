from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from optrun._figures.standard import expected_best
from optrun._store.folder import RunFolder
from tests.support.datasets import data_of
from tests.support.folders import rows
from tests.support.plans import first_spec_in
from tests.support.tasks import TINY

SMALL = ("compare", *TINY, "train.steps=60", "search.trials=4", "compare.tunings=1", "compare.seeds=8")


def verdicts(folder, key="optimizer"):
    return [(row[key], row["verdict"]) for row in rows(f"{folder}/comparison.csv")]


@pytest.mark.slow
def test_identical_candidates_are_inconclusive_and_a_crippled_one_is_worse(cli, no_figures):
    cli(*SMALL, "optimizer=adamw,adamw,sgd", "only.sgd.optimizer.lr=1e-7", "out=run")
    assert verdicts("run") == [("adamw", "inconclusive"), ("adamw", "inconclusive"), ("sgd", "worse")]


@pytest.mark.slow
def test_protocol_and_files(cli, all_workers):
    cli(*SMALL, "optimizer=sgd,adamw", "only.sgd.optimizer.lr=tag(log,interval(1e-5,1e-3))", "out=run")
    assert verdicts("run") == [("adamw", "best"), ("sgd", "worse")]
    for line in rows("run/comparison.csv"):
        own = [row for row in rows("run/results.csv") if row["optimizer"] == line["optimizer"]]
        tuning, final = ([row for row in own if row["phase"] == phase] for phase in ("tune", "final"))
        assert len(tuning) == 4 and [int(row["seed"]) for row in final] == list(range(1, 9))
        [rate] = {row["optimizer.lr"] for row in final}
        assert rate in [row["optimizer.lr"] for row in tuning] and f"optimizer.lr={rate} " in line["settings"]
        constant = RunFolder.open(Path("run")).plan.comparison.candidates[0].scoring["val_accuracy"]
        scores = [max(float(row["test_accuracy"]), constant.diverged_score) for row in final]
        interval = stats.ttest_1samp(scores, 0).confidence_interval()
        assert (float(line["ci_low"]), float(line["ci_high"])) == pytest.approx(tuple(interval))
    assert "|adamw|best|" in Path("run/comparison.md").read_text().replace(" ", "")
    assert r"weight\_decay" in Path("run/comparison.tex").read_text() and Path("run/report.html").exists()


@pytest.mark.slow
def test_a_verdict_for_each_value_of_by(cli, no_figures):
    candidates = ("scheduler=cosine,table", "only.table.scheduler.values=[1e-7]")
    cli(
        *SMALL,
        *candidates,
        "train.batch_size=8,16",
        "compare.by=train.batch_size",
        "compare.seeds=4",
        "out=run",
    )
    assert verdicts("run", "train.batch_size") == [
        ("8", "best"),
        ("8", "worse"),
        ("16", "best"),
        ("16", "worse"),
    ]


@pytest.mark.slow
def test_a_diverged_seed_scores_as_a_constant_predictor(cli, no_figures):
    cli(*SMALL, "optimizer=adamw,sgd", "only.sgd.optimizer.lr=1e300", "out=run")
    data, last = data_of(first_spec_in("run")), rows("run/comparison.csv")[-1]
    assert float(last["mean"]) == pytest.approx(np.mean(data.test.y == stats.mode(data.train.y).mode))
    assert (last["verdict"], last["diverged_final"]) == ("worse", "8")


@pytest.mark.slow
def test_lower_is_better_for_regression(cli, no_figures):
    cli(
        "compare",
        "data=regression",
        "model=mlp,linear",
        "train.steps=150",
        "search.trials=4",
        "compare.seeds=3",
        "out=run",
    )
    assert verdicts("run", "model") == [("mlp", "best"), ("linear", "worse")]


def test_expected_best_is_the_mean_over_all_draws():
    values = [9.0, 5, 4, 4, 1]
    assert expected_best(np.array(values)) == pytest.approx(
        [np.mean([max(each) for each in combinations(values, n)]) for n in range(1, 6)]
    )


def test_where_everything_diverged_nothing_is_recommended(cli, no_figures):
    candidates = ("optimizer=sgd,momentum", "optimizer.lr=1e30", "search.trials=2", "compare.seeds=2")
    output = cli("compare", *TINY, *candidates, "out=run", status=1).out
    assert "the best" not in output and "no tuning trial completed" in output
    assert {row["verdict"] for row in rows("run/comparison.csv")} == {"inconclusive"}


def test_a_candidate_that_diverged_is_not_best_for_beating_a_worse_one(cli, no_figures):
    task = ("workload=rosenbrock", "train.steps=20", "optimizer.weight_decay=0")
    candidates = ("optimizer=sgd,lion", "only.sgd.optimizer.lr=1", "only.lion.optimizer.lr=9")
    assert "Repeat the best" not in cli("compare", *task, *candidates, "out=run").out
    leader = rows("run/comparison.csv")[0]
    assert (leader["optimizer"], leader["verdict"]) == ("sgd", "inconclusive")


def test_a_range_of_null_leaves_the_rate_untuned(cli, no_figures):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/fixed.yaml").write_text("defaults: [sgd]\n_search_: {lr: null, weight_decay: null}")
    cli("compare", *TINY, "optimizer=sgd,fixed", "search.trials=2", "compare.seeds=2", "out=run")
    settings = {row["optimizer"]: row["settings"] for row in rows("run/comparison.csv")}
    assert "lr=" in settings["sgd"] and not settings["fixed"]


BLOWS_UP = ("compare", "data=regression", "model=linear", "train.batch_size=2", "train.steps=60")


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 8])
def test_a_candidate_that_blows_up_without_overflowing_is_worse(cli, no_figures, seeds):
    rates = ("only.sgd.optimizer.lr=0.4", "only.adamw.optimizer.lr=0.05", "optimizer.weight_decay=0")
    printed = cli(
        *BLOWS_UP, "optimizer=adamw,sgd", *rates, "compare.tunings=1", f"compare.seeds={seeds}", "out=run"
    ).out
    finals = [row for row in rows("run/results.csv") if (row["optimizer"], row["phase"]) == ("sgd", "final")]
    assert len(finals) == seeds and all(float(row["test_loss"]) > 1e6 for row in finals)
    leader, blown_up = rows("run/comparison.csv")
    assert (leader["verdict"], blown_up["verdict"]) == ("best", "worse") and float(blown_up["mean"]) < 100
    assert f"{seeds} seeds ended with a test loss as poor as" in printed


@pytest.mark.slow
def test_where_all_blow_up_on_every_workload_nobody_wins(cli, no_figures):
    task = ("workload=rosenbrock,teacher", "optimizer=sgd,momentum", "optimizer.lr=1e9", "train.steps=30")
    printed = cli("compare", *task, "search.trials=1", "compare.seeds=2", "out=run", status=1).out
    assert [row["wins"] for row in rows("run/overall.csv")] == ["0", "0"]
    assert printed.splitlines()[-1] == "Over the two workloads, there is no winner."


@pytest.mark.slow
def test_formulas_follow_the_values_of_every_round_as_in_the_command_that_repeats_it(cli, no_figures):
    formulas = ("data.seed=${seed}", "optimizer.weight_decay='${eval:${optimizer.lr}/${train.steps}}'")
    cli(*SMALL, "optimizer=sgd,adam", *formulas, "compare.baseline=sgd", "compare.seeds=2", "out=run")
    trials = RunFolder.open(Path("run")).plan.trials
    assert {trial.phase for trial in trials} == {"tune", "final", "budget"}
    for trial in trials:
        values = trial.values()
        assert values["data.seed"] == values["seed"]
        assert values["optimizer.weight_decay"] == values["optimizer.lr"] / values["train.steps"]
    cli(*trials[-1].overrides, "out=again")
    assert RunFolder.open(Path("again")).plan.trials[0].setting_key() == trials[-1].setting_key()
    assert all(row["mean"] for row in rows("run/comparison.csv"))


@pytest.mark.slow
def test_the_mode_of_decay_may_be_an_interpolation(cli, no_figures):
    mode = "optimizer.weight_decay_mode=${oc.env:MY_MODE,decoupled}"
    cli("compare", *TINY, "optimizer=sgd,lion", mode, "search.trials=2", "compare.tunings=1", "out=tuned")
    assert min(float(row["optimizer.weight_decay"]) for row in rows("tuned/results.csv")) >= 1e-5
