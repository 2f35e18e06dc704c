"""`compare.baseline`, and comparisons over several workloads."""

import math
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

from optrun._analysis.speedup import Budgets, Speedup, speedup_of, without_progress
from optrun._analysis.statistics import estimate
from optrun._config.arguments import Arguments, read_request
from optrun._config.trials import spec_of
from optrun._problems.supervised import Supervised
from optrun._report.sentences import interval_text
from optrun._spec.maker import SpecMaker
from optrun._study import shorter_runs
from tests.support.folders import column, rows, summary
from tests.support.tasks import SCHEDULES, TINY
from tests.support.verdicts import STEPS

QUICK = ("search.trials=1", "compare.tunings=1")
SLOW_SGD = (
    "compare",
    *TINY,
    "train.steps=80",
    "optimizer=sgd",
    "optimizer.weight_decay=0",
    "rank_by=val_loss",
)
pytestmark = pytest.mark.usefixtures("no_figures")


def by(key, path):
    return {row[key]: row for row in rows(path)}


@pytest.mark.slow
def test_at_a_tiny_rate_k_times_the_rate_is_k_times_as_fast(cli, monkeypatch):
    # These runs do not yet beat a constant predictor, whose score they would all get.
    monkeypatch.setattr(Supervised, "diverged_score", lambda *_: 100.0)
    rates = "optimizer.lr=0.001,0.002,0.003,0.0005,0.008,0.0001"
    # With large batches, it hardly matters that a shorter run sees fewer of them.
    output = cli(
        *SLOW_SGD,
        "train.batch_size=1024",
        *QUICK,
        "compare.seeds=16",
        rates,
        "compare.baseline=1e-3",
        "out=run",
    ).out
    found = by("optimizer.lr", "run/comparison.csv")
    for rate, expected in {"0.001": 1, "0.002": 2, "0.0005": 0.5, "0.008": 4, "0.0001": 0.25}.items():
        assert float(found[rate]["speedup"]) == pytest.approx(expected, rel=0.01)
    # Between two budgets, the interpolation in log steps bends a loss that falls in a straight line.
    assert float(found["0.003"]["speedup"]) == pytest.approx(3, rel=0.07)
    assert [found[rate]["speedup_bound"] for rate in ("0.008", "0.002", "0.0001")] == [
        "at least",
        "",
        "at most",
    ]
    assert "≥4.00×" in output and "≤0.25×" in output
    assert "lr=0.008 is at least 4.00 times as fast as lr=0.001" in output.splitlines()[-1]
    baseline, double = found["0.001"], found["0.002"]
    assert float(double["speedup_low"]) < float(double["speedup"]) < float(double["speedup_high"])
    cost = float(double["seconds_per_step"]) / float(baseline["seconds_per_step"])
    assert float(double["time_speedup"]) == pytest.approx(float(double["speedup"]) / cost)

    results = rows("run/results.csv")
    scores = {
        rate: [
            float(row["test_loss"])
            for row in results
            if (row["optimizer.lr"], row["phase"]) == (rate, "final")
        ]
        for rate in found
    }
    others = [rate for rate in found if rate != "0.001"]
    expected_p = [1 - (1 - stats.ttest_rel(scores[rate], scores["0.001"]).pvalue) ** 15 for rate in others]
    assert [float(found[rate]["baseline_p"]) for rate in others] == pytest.approx(expected_p)
    assert float(double["baseline_difference"]) == pytest.approx(
        np.mean(scores["0.002"]) - np.mean(scores["0.001"])
    )
    assert (baseline["baseline_p"], baseline["time_speedup"]) == ("", "1.0")
    assert "Score against the budget" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_shorter_runs_are_complete_runs_of_the_tuned_setting(cli):
    task = (*TINY, "train.steps=40", "scheduler=wsd", "scheduler.warmup_steps=8", "scheduler.decay_steps=50%")
    cli(
        "compare",
        *task,
        "optimizer=adamw,sgd",
        "search.trials=2",
        "compare.tunings=1",
        "compare.seeds=2",
        "compare.baseline=sgd",
        "out=run",
    )
    own = [row for row in rows("run/results.csv") if row["optimizer"] == "sgd" and row["phase"] != "tune"]
    assert [(row["phase"], row["seed"], summary(f"run/{row['trial']}")["steps"]) for row in own] == [
        *(("final", seed, 40) for seed in "12"),
        *(("budget", seed, steps) for steps in (10, 20) for seed in "12"),
    ]
    assert len({row["optimizer.lr"] for row in own}) == 1
    last = f"run/{own[-1]['trial']}"
    settings = [f"{key}={own[-1][key]}" for key in ("optimizer.lr", "optimizer.weight_decay", "seed")]
    cli(*task, "optimizer=sgd", *settings, "train.steps=20", "scheduler.warmup_steps=4", "out=typed")
    cli(*yaml.safe_load(Path(last, ".hydra/overrides.yaml").read_text()), "out=repeated")
    for other in ("typed", "repeated"):
        for name in ("lr", "train_loss"):
            assert column(f"{other}/metrics.csv", name) == pytest.approx(
                column(f"{last}/metrics.csv", name), rel=1e-4
            )


DURATIONS = [
    ("scheduler=cosine", "scheduler.warmup_steps=400", "scheduler.total_steps=3000"),
    ("scheduler=multistep", "scheduler.milestones=[800,50%,200ep]"),
    ("scheduler=cosine_restarts", "scheduler.period=1000"),
    ("scheduler=exponential", "scheduler.step_size=7"),
    ("scheduler=wsd", "train.epochs=200", "scheduler.decay_steps=40ep"),
]
CUT_OFF = ("table", "expression", "lambda")


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides", [*DURATIONS, *([f"scheduler={name}"] for name in SCHEDULES if not name.endswith(CUT_OFF))]
)
def test_a_shortened_schedule_has_the_shape_of_the_full_one(overrides):
    request, maker = read_request(Arguments([*TINY, "train.steps=4000", *overrides])), SpecMaker()
    spec = spec_of(request.drafts(request.points())[0], maker)
    short = shorter_runs.shortened(spec, 4, maker)
    assert short.timing.steps == spec.timing.steps // 4 and shorter_runs.can_be_shortened(spec)
    full = np.array(spec.schedule().rates(0, 4 * short.timing.steps))
    assert np.abs(short.schedule().rates(0, short.timing.steps) - full[::4]).mean() < 0.005 * full.max()


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["cosine", "my_rates.fixed"])
def test_a_schedule_that_cannot_be_shortened_gets_no_speedup(cli, baseline):
    Path("my_rates.py").write_text("def fixed(step, lr): return lr * (1 - step / 20)")
    task = (
        "scheduler=cosine,linear,expression,my_rates.fixed",
        "only.expression.scheduler.expression=1-step/20",
    )
    fixed = ("optimizer.lr=0.03", "optimizer.weight_decay=0", "compare.seeds=2")
    printed = cli("compare", *TINY, *task, *fixed, f"compare.baseline={baseline}", "out=run").out
    measured = {name for name, row in by("scheduler", "run/comparison.csv").items() if row["speedup"]}
    shortened = {row["scheduler"] for row in rows("run/results.csv") if row["phase"] == "budget"}
    assert shortened == ({"cosine", "linear"} if baseline == "cosine" else set())
    assert measured == shortened | {baseline}
    assert "has no speed-up: its schedule does not use total_steps" in printed


def budgets(*means):
    return Budgets(STEPS, np.array(means)[:, None] * np.ones(2))


@pytest.mark.parametrize(
    ("own", "expected", "bound"),
    [
        ((3, 2, 1), 1, ""),
        ((2, 1.5, 0.5), 2**0.5, ""),
        ((1.5, 0.5, 0.8), 2**1.5, ""),
        ((1, 0.5, 0.2), 4, "≥"),
        ((5, 4, 2.5), 2**-1.5, ""),
        ((9, 9, 9), 0.25, "≤"),
    ],
)
def test_worked_speedups(own, expected, bound):
    for sign in (1, -1):
        pair = [budgets(*(-sign * mean for mean in means)) for means in (own, (3, 2, 1))]
        found = speedup_of(*pair, sign, estimate)
        assert (found.estimate.mean, found.bound) == (pytest.approx(expected), bound)
        assert without_progress(*pair, sign) is None


def test_unequal_lengths_count_their_own_steps():
    half_as_long = Budgets((100, 200, 400), budgets(3, 2, 1).scores)
    assert speedup_of(half_as_long, budgets(3, 2, 1), -1, estimate).estimate.mean == pytest.approx(2)


def test_no_speedup_where_more_steps_do_not_help():
    overfits, improves, far_behind = budgets(1.5, 1.8, 2), budgets(3, 2, 1), budgets(4, 5, 6)
    assert without_progress(overfits, improves, -1) is overfits
    assert without_progress(far_behind, overfits, -1) is overfits
    assert without_progress(far_behind, improves, -1) is None


@pytest.mark.slow
def test_an_empty_speedup_comes_with_its_reason(cli):
    task = ("compare", "model.hidden=[64]", "data.val_fraction=0.9", "train.steps=400", "rank_by=val_loss")
    candidates = ("optimizer.lr=0.01,0.02", "optimizer.weight_decay=0", "compare.baseline=0.01")
    output = cli(*task, *candidates, *QUICK, "out=run").out
    assert "lr=0.02 has no speed-up: more steps do not improve" in output
    row = by("optimizer.lr", "run/comparison.csv")["0.02"]
    assert [row[name] for name in ("speedup", "speedup_low", "time_speedup")] == [""] * 3 and row[
        "baseline_p"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sweep", "given", "expected"),
    [
        (["optimizer.beta1=0.5,0.9", "optimizer.beta2=0.5,0.9"], "[0.9,0.5]", [("0.9", "0.5")]),
        (["optimizer=sgd,adam", "scheduler=cosine,wsd"], "[wsd,sgd]", [("sgd", "wsd")]),
        (["optimizer=sgd,adam", "only.sgd.optimizer.momentum=0.9"], "sgd", [("sgd", "0.9")]),
        (
            ["optimizer=sgd,adam", "data.seed=0,1", "compare.by=data.seed"],
            "adam",
            [("adam", "0"), ("adam", "1")],
        ),
        (["model.hidden=[4,4],[4]"], "[4]", [("[4]",)]),
        (["optimizer.clip_norm=1,null"], "null", [("null",)]),
    ],
)
def test_a_baseline_is_named_by_its_values(cli, sweep, given, expected):
    cli(
        "compare",
        *TINY,
        "train.steps=12",
        *sweep,
        "search.trials=1",
        "compare.seeds=2",
        f"compare.baseline={given}",
        "out=run",
    )
    baselines = [row for row in rows("run/comparison.csv") if not row["baseline_difference"]]
    assert [tuple(row.values())[: len(expected[0])] for row in baselines] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["optimizer=sgd,adamw", "compare.baseline=adam"], "Did you mean adamw?"),
        (
            ["optimizer=sgd,adam", "scheduler=cosine,wsd", "compare.baseline=sgd"],
            "compare.baseline=[sgd,cosine]",
        ),
        (["optimizer=sgd,adam", "compare.baseline=sgd", "train.steps=3"], "a quarter of 3 steps"),
        (["optimizer=sgd,adam", "compare.baseline=[]"], "no such candidate"),
        (["workload=mnist1d,convolution"], "Workloads are not candidates"),
        (["workload=mnist1d,teacher", "optimizer=sgd,adam", "compare.baseline=teacher"], "no such candidate"),
    ],
)
def test_bad_baseline_is_refused(refused, overrides, said):
    assert said in refused("compare", *overrides, "search.trials=1")


@pytest.mark.slow
def test_several_workloads_keep_their_own_metrics(cli):
    task = ("workload=mnist1d,teacher,rosenbrock", "train.steps=40", "only.teacher.train.batch_size=16")
    candidates = ("optimizer.lr=0.0001,0.0002,0.00005", "optimizer.weight_decay=0", "scheduler=constant")
    output = cli("compare", *task, *candidates, *QUICK, "compare.baseline=0.0001", "out=run").out
    verdicts = rows("run/comparison.csv")
    metrics = {"mnist1d": "test_accuracy", "teacher": "test_loss", "rosenbrock": "train_loss"}
    assert {(row["workload"], row["metric"]) for row in verdicts} == set(metrics.items())
    overall = rows("run/overall.csv")
    assert list(overall[0]) == [
        "optimizer.lr",
        "mean_rank",
        "wins",
        "speedup",
        "speedup_low",
        "speedup_high",
        "speedup_bound",
    ]
    for row in overall:
        own = [
            (place % 3 + 1, each)
            for place, each in enumerate(verdicts)
            if each["optimizer.lr"] == row["optimizer.lr"]
        ]
        assert float(row["mean_rank"]) == pytest.approx(np.mean([rank for rank, _ in own]))
        assert int(row["wins"]) == sum(each["verdict"] != "worse" for _, each in own)
        expected = math.prod(float(each["speedup"]) for _, each in own) ** (1 / 3)
        assert float(row["speedup"]) == pytest.approx(expected)
        assert float(row["speedup_low"]) <= float(row["speedup"]) <= float(row["speedup_high"])
    assert output.splitlines()[-1].startswith("Over the three workloads, lr=0.0002 has the best mean rank.")
    assert Path("run/overall.png").exists() and Path("run/report-0-overall.pdf").exists()
    assert "finished already" in cli("resume", "run").out


@pytest.mark.slow
def test_without_a_baseline_nothing_is_added(cli):
    cli("compare", "workload=mnist1d,teacher", "optimizer=sgd,adam", "train.steps=4", *QUICK, "out=run")
    assert list(rows("run/overall.csv")[0]) == ["optimizer", "mean_rank", "wins"]
    assert "speedup" not in rows("run/comparison.csv")[0]
    assert {row["phase"] for row in rows("run/results.csv")} == {"tune", "final"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rates", "sentence"),
    [
        ((0.1, 1e-6, 1e-6), "SGD is ahead of the other two."),
        ((0.1, 0.1, 1e-6), "SGD and Momentum are tied, and ahead of Lion."),
        ((0, 0, 0), "SGD, Momentum and Lion are tied."),
    ],
)
def test_a_comparison_ends_with_a_sentence(cli, rates, sentence):
    own = [
        f"only.{name}.optimizer.lr={rate}"
        for name, rate in zip(("sgd", "momentum", "lion"), rates, strict=True)
    ]
    task = (
        *TINY,
        "optimizer=sgd,momentum,lion",
        "only.momentum.optimizer.momentum=0",
        "optimizer.weight_decay=0",
    )
    assert cli("compare", *task, *own, "search.trials=1").out.splitlines()[-1] == sentence


@pytest.mark.parametrize(
    ("value", "margin", "bound", "text"),
    [
        (2, 0.127, "", "1.76 to 2.27"),
        (3.9, 0.127, "", "3.43 or more"),
        (0.26, 0.127, "", "0.30 or less"),
        (2, 0.127, "≥", "1.76 or more"),
        (2, 0.127, "≈", "too wide to tell"),
        (1, math.inf, "", "too wide to tell"),
        (4, 0, "≥", ""),
    ],
)
def test_an_end_of_an_interval_that_is_not_known_is_left_open(value, margin, bound, text):
    assert interval_text(Speedup(*(math.log(value) + shift for shift in (0, -margin, margin)), bound)) == text


@pytest.mark.slow
def test_the_sentence_says_what_makes_a_speedup_doubtful(cli):
    def said(*overrides):
        return cli("compare", *TINY, "search.trials=1", "compare.seeds=2", *overrides, status=None).out

    diverging = (
        "optimizer=adamw,sgd",
        "compare.baseline=sgd",
        "optimizer.lr=0.05",
        "only.sgd.optimizer.lr=1e30",
    )
    assert "But no seed of SGD learnt anything." in said(*diverging)
    assert "no winner: every seed diverged" in said(*diverging, "only.adamw.optimizer.lr=1e30")
    assert "differ in length, from 20 to 40 steps" in said("train.steps=20,40", "compare.baseline=40")
    Path("my_rates.py").write_text("def held(step, total_steps, hold=8): return 1 if step < hold else 0.1")
    assert "but not hold" in said("scheduler=cosine,my_rates.held", "compare.baseline=cosine")


@pytest.mark.slow
def test_overall_ranks_stay_within_each_value_of_by(cli):
    sweep = ("workload=mnist1d,teacher", "optimizer=sgd,adam", "train.batch_size=8,16", "train.steps=4")
    output = cli("compare", *sweep, "compare.by=train.batch_size", *QUICK, "out=run").out
    assert [row["train.batch_size"] for row in rows("run/overall.csv")] == ["8", "8", "16", "16"]
    assert [line.partition(": Over the two")[0] for line in output.splitlines()[-2:]] == [
        "batch_size=8",
        "batch_size=16",
    ]


def test_runs_of_far_different_lengths_give_no_bound_that_they_do_not_show():
    long = Budgets([800, 1600, 3200], np.array([[0.51], [0.4], [0.3]]))
    short = Budgets([25, 50, 100], np.array([[0.9], [0.7], [0.52]]))
    for rival, baseline in ((long, short), (short, long)):
        speedup = speedup_of(rival, baseline, -1, estimate)
        assert (speedup.bound, speedup.low, speedup.high) == ("≈", -math.inf, math.inf)
