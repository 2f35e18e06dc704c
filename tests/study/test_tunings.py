"""Each candidate's tunings: their points, their seeds, their choices and their order."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from optrun._cli import train
from optrun._config.arguments import Arguments, read_request
from optrun._launch import machine, planning
from optrun._launch.driver import Driver
from optrun._schema.interval import Interval
from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder
from optrun._study import comparison, rounds
from optrun._study.searches.base import Result
from optrun._study.searches.bayes import Bayes
from optrun._study.searches.score_model import ScoreModel
from tests.support.folders import assert_same_results, rows, summary
from tests.support.plans import stacks_in, trained_rows, untimed_verdict
from tests.support.tasks import TINY

COMPARE = ("compare", *TINY, "rank_by=val_loss", "compare.seeds=2")
pytestmark = pytest.mark.usefixtures("no_figures")


def rows_of(folder, **wanted):
    return [row for row in rows(f"{folder}/results.csv") if wanted.items() <= row.items()]


def without_numbers(found):
    return [{name: cell for name, cell in row.items() if name != "trial" and cell} for row in found]


@pytest.mark.slow
def test_each_tuning_has_points_and_seeds_of_its_own_and_seed_moves_them_all(cli):
    for seed in (0, 1):
        printed = cli(*COMPARE, "optimizer=sgd,adam", "search.trials=10", f"seed={seed}", f"out={seed}").out
    assert "(72 trials" in printed and "Tuned for adam: lr, weight_decay, beta1, beta2" in printed
    counts = Counter((row["optimizer"], row["phase"], row["tuning"]) for row in rows("0/results.csv"))
    assert counts == {
        (name, phase, tuning): count
        for name in ("sgd", "adam")
        for phase, count in (("tune", 10), ("final", 2))
        for tuning in "012"
    }
    both = [*rows_of("0", optimizer="sgd"), *rows_of("1", optimizer="sgd")]
    assert len({row["seed"] for row in both}) == len(both)
    tried = [(row["optimizer.lr"], row["optimizer.weight_decay"]) for row in both if row["phase"] == "tune"]
    assert len(set(tried)) == len(tried)
    fresh = [[row["seed"] for row in rows_of("0", optimizer=name, phase="final")] for name in ("sgd", "adam")]
    assert fresh[0] == fresh[1]
    for row in rows_of("0", phase="final"):
        own = rows_of("0", optimizer=row["optimizer"], phase="tune", tuning=row["tuning"])
        assert row["optimizer.lr"] in [tried["optimizer.lr"] for tried in own]


@pytest.mark.slow
def test_a_candidates_trials_do_not_depend_on_its_rivals_and_a_larger_budget_extends_a_smaller(cli):
    cli(*COMPARE, "optimizer=adam,sgd", "search.trials=20", "compare.tunings=2", "out=small")
    cli(*COMPARE, "optimizer=lion,muon,adam", "search.trials=20", "compare.tunings=2", "out=others")
    assert without_numbers(rows_of("small", optimizer="adam")) == without_numbers(
        rows_of("others", optimizer="adam")
    )
    cli(*COMPARE, "optimizer=adam,sgd", "search.trials=27", "reuse=small", "out=large")
    trained = Counter(row["tuning"] for row in trained_rows("large") if row["phase"] == "tune")
    assert trained == {"0": 2 * 7, "1": 2 * 7, "2": 2 * 27}


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 3, 4, 6, 9])
def test_it_resumes_anywhere_to_the_same_trials(cli, interrupted, jobs):
    task = (*COMPARE, "optimizer=adam,sgd", "search.trials=18", "compare.tunings=2", "compare.baseline=sgd")
    cli(*task, "compare.sensitivity=true", "out=straight")
    interrupted(*task, "compare.sensitivity=true", "out=paused", jobs=jobs)
    cli("resume", "paused")
    assert_same_results("straight", "paused")
    assert rows("straight/results.csv") == rows("paused/results.csv")
    assert untimed_verdict("straight") == untimed_verdict("paused")


@pytest.mark.slow
def test_one_candidate_is_proposed_for_while_another_trains(cli, monkeypatch, in_process):
    drivers, busy, propose, run = [], [], rounds.next_round, Driver.run
    monkeypatch.setattr(Driver, "run", lambda driver, more: (drivers.append(driver), run(driver, more)))

    def recording(search, templates, trials):
        busy.extend(len(driver.running) for driver in drivers)
        return propose(search, templates, trials)

    monkeypatch.setattr(rounds, "next_round", recording)
    cli(
        *COMPARE,
        "optimizer=sgd,momentum",
        "optimizer.weight_decay=0",
        "search.trials=24",
        "compare.tunings=1",
        "out=run",
    )
    assert len(busy) == 4 and all(busy[1:])  # both first rounds end together
    assert [len(stack.trials) for stack in stacks_in("run")] == [8] * 6 + [2] * 2


def test_a_candidates_stacks_use_all_cores_and_do_not_depend_on_its_rivals(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)

    def widths(optimizers):
        maker, request = (
            SpecMaker(),
            read_request(Arguments(["data=blobs", f"optimizer={optimizers}"], multirun=True)),
        )
        specs = comparison.first_round(request, maker).specs
        stacks, _ = planning.plan_stacks(specs, range(len(specs)), maker.datasets, is_local=True)
        return [len(stack.trials) for stack in stacks if specs[stack.trials[0]].planned.candidate == 0]

    assert widths("muon,sgd") == widths("muon,soap,shampoo,lamb") and len(widths("muon,sgd")) % 2 == 0


@pytest.mark.slow
def test_a_presets_range_grows_and_a_typed_one_does_not(cli):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/timid.yaml").write_text(
        "defaults: [sgd]\n_search_:\n  lr: tag(log,interval(0.003,0.03))"
    )
    typed = "only.sgd.optimizer.lr=tag(log,interval(0.003,0.03))"
    printed = cli(*COMPARE, "optimizer=timid,sgd", typed, "train.steps=60", "out=run").out
    rates = {
        name: [float(row["optimizer.lr"]) for row in rows_of("run", optimizer=name)]
        for name in ("timid", "sgd")
    }
    assert max(rates["sgd"]) <= 0.03 < min(rates["timid"][-6:]) / 2
    assert (
        "sgd: the best optimizer.lr is at the edge of the values tried, among the highest. Widen" in printed
    )
    assert rows("run/comparison.csv")[0]["optimizer"] == "timid"


@pytest.mark.slow
def test_a_narrow_range_in_which_seeds_hide_the_slope_still_grows(cli):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/low.yaml").write_text(
        "defaults: [adamw]\n_search_:\n  lr: tag(log,interval(1e-4,1e-3))"
    )
    cli(
        *COMPARE,
        "optimizer=low,sgd",
        "only.sgd.optimizer.lr=0.1",
        "only.sgd.optimizer.weight_decay=0",
        "out=run",
    )
    assert all(float(row["optimizer.lr"]) >= 0.01 for row in rows_of("run", optimizer="low", phase="final"))


@pytest.mark.slow
def test_where_all_diverge_the_rates_grow_down(cli):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/bold.yaml").write_text("defaults: [sgd]\n_search_:\n  lr: tag(log,interval(0.1,1))")
    cli(
        "compare",
        "model=surface",
        "data=none",
        "train.steps=50",
        "optimizer=bold,adam",
        "compare.tunings=1",
        "out=run",
    )
    tried = rows_of("run", optimizer="bold")
    assert {row["status"] for row in tried[:8]} == {"diverged"} and tried[-1]["status"] == "completed"


@pytest.mark.slow
def test_points_whose_values_do_not_fit_each_other_are_replaced(cli):
    cli(
        *COMPARE,
        "optimizer=sgd,adam",
        "scheduler=wsd",
        "scheduler.decay_steps=90%",
        "search.trials=20",
        "out=run",
    )
    warmups = [float(row["scheduler.warmup_steps"][:-1]) for row in rows_of("run", phase="tune")]
    assert len(warmups) == 120 and max(warmups) < 12.5  # of 20 steps, 2 are left


def test_where_nothing_is_searched_there_is_no_tuning_trial(cli):
    printed = cli(
        *COMPARE, "optimizer=sgd", "optimizer.lr=0.1,0.3", "optimizer.weight_decay=0", "out=run"
    ).out
    assert Counter((row["phase"], row["tuning"]) for row in rows("run/results.csv")) == {("final", "0"): 12}
    assert "(12 trials" in printed and "luck of tuning" not in printed


@pytest.mark.slow
def test_an_untuned_candidate_shares_the_seeds_of_a_tuned_one(cli):
    fixed = ("only.sgd.optimizer.lr=0.1", "only.sgd.optimizer.weight_decay=0")
    cli(*COMPARE, "optimizer=sgd,adam", *fixed, "search.trials=2", "out=run")
    assert [row["seed"] for row in rows_of("run", optimizer="sgd")] == [
        row["seed"] for row in rows_of("run", optimizer="adam", phase="final")
    ]


def test_with_one_tuning_the_sentence_says_so(cli):
    printed = cli(*COMPARE, "optimizer=sgd,adam", "search.trials=2", "compare.tunings=1").out
    assert printed.rstrip().endswith("With one tuning, this leaves out the luck of tuning.")


@pytest.mark.slow
def test_fresh_seeds_are_scored_on_more_test_examples_and_those_never_choose(cli):
    task = (*COMPARE, "optimizer=sgd,adam", "search.trials=4", "train.eval_examples=16")
    cli(*task, "out=many")
    cli(*task, "compare.test_examples=16", "out=few")
    final = rows_of("many", phase="final")[0]["trial"]
    overrides = RunFolder.open(Path("many")).plan.trials[int(final)].overrides
    cli(*overrides, "train.eval_examples=all", "train.test_examples=null", "out=whole")
    assert summary(f"many/{final}")["test_loss"] == pytest.approx(summary("whole")["test_loss"], rel=1e-4)
    assert summary(f"few/{final}")["test_loss"] != pytest.approx(summary("whole")["test_loss"], rel=1e-4)
    settings = [{row["settings"] for row in rows(f"{folder}/comparison.csv")} for folder in ("many", "few")]
    assert settings[0] == settings[1]


@pytest.mark.slow
def test_it_soon_says_how_long_it_will_take(cli, monkeypatch):
    monkeypatch.setattr(train, "_WORTH_A_FORECAST", 0)
    lines = cli(*COMPARE, "optimizer=sgd,adam", "search.trials=2", "out=first").out.splitlines()
    [place] = (place for place, line in enumerate(lines) if line.startswith("This will take about"))
    assert not any(line.startswith("Fresh seeds") for line in lines[:place]) and "reused" not in lines[place]
    printed = cli(*COMPARE, "optimizer=sgd,adam,lion", "search.trials=2", "reuse=first").out
    assert "or less if more trials are reused" in printed


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("compare.tunings=0", "from 1 to 100"),
        ("search.trials=5000", "30,012 trials, and the limit is 20,000"),
        ("train.test_examples=9", "set compare.test_examples"),
        ("seed=int(interval(0,9))", "picks fresh seeds itself"),
        ("optimizer.weight_decay=interval(-1,1)", "expected a number, 0 or more"),
    ],
)
def test_bad_input_is_refused(refused, override, said):
    assert said in refused(*COMPARE, "optimizer=sgd,adam", override)


UNIT = {"x": Interval(0.0, 1.0)}


def best_first(points, losses):
    results = [
        Result(point, loss, trial) for trial, (point, loss) in enumerate(zip(points, losses, strict=True))
    ]
    return sorted(results, key=lambda result: np.inf if result.loss is None else result.loss)


def test_the_choice_is_not_the_luckiest_trial():
    """Above 0.7, one seed in three does well, and the others diverge."""
    xs = np.linspace(0, 1, 31)
    losses = [
        1 + (x - 0.5) ** 2 if x <= 0.7 else 0.99 if place % 3 == 0 else None for place, x in enumerate(xs)
    ]
    results = best_first([{"x": x} for x in xs], losses)
    assert results[0].values["x"] > 0.7
    assert ScoreModel(UNIT, results).best_of(results).values["x"] == pytest.approx(0.5, abs=0.11)


@pytest.mark.slow
def test_on_a_noisy_bowl_it_chooses_better_than_sobol_does_with_its_luckiest():
    ranges, regrets = dict.fromkeys("abcde", UNIT["x"]), {"bayes": [], "sobol": []}

    def regret(point):
        return sum(
            weight * (point[key] - 0.7) ** 2 for key, weight in zip("abcde", (8, 4, 2, 1, 0), strict=True)
        )

    for seed in range(8):
        rng, search, points, losses = np.random.default_rng(seed), Bayes(ranges, 32, seed), [], []
        while len(points) < 32:
            proposed = search.propose(best_first(points, losses), len(points))
            points += proposed
            losses += [regret(point) + rng.normal(0, 0.03) for point in proposed]
        results = best_first(points, losses)
        regrets["bayes"].append(regret(ScoreModel(ranges, results).best_of(results).values))
        regrets["sobol"].append(min(map(regret, rounds.sobol_points(ranges, 32, seed))))
    assert np.mean(regrets["bayes"]) < np.mean(regrets["sobol"]) / 3
