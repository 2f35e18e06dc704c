"""`search.method=bayes`."""

import math
import statistics
from pathlib import Path

import pytest
import yaml

from optrun._study import searches
from optrun._study.searches import bayes, score_model
from optrun._study.searches.base import Search
from tests.support.folders import assert_same_results, rows, summary
from tests.support.plans import stacks_in, trained_rows
from tests.support.tasks import TINY

RATES = "optimizer.lr=tag(log,interval(1e-6,1e3))"
SEARCH = ("-m", *TINY, "optimizer=momentum", "rank_by=val_loss", "search.method=bayes", RATES)
BOTH = (*SEARCH, "optimizer.momentum=interval(0,1)")
pytestmark = pytest.mark.usefixtures("no_figures")


def values(folder, key="optimizer.lr"):
    return [float(row[key]) for row in rows(f"{folder}/results.csv")]


@pytest.mark.slow
def test_it_repeats_trains_rounds_as_stacks_and_closes_in(cli, all_workers):
    for out in ("first", "second"):
        cli(*BOTH, "search.trials=28", f"out={out}")
    assert_same_results("first", "second")
    assert [len(stack.trials) for stack in stacks_in("first")] == [8, 8, 8, 4]
    assert len(set(values("first"))) == 28
    cli(*BOTH, "search.trials=28", "search.method=sobol", "out=sobol")
    assert values("first")[:8] == values("sobol")[:8]

    def learners(folder):
        """The first weights have a loss of 2, and the best settings reach 1.4."""
        return sum(float(row["val_loss"] or math.inf) < 1.7 for row in rows(f"{folder}/results.csv")[8:])

    assert learners("first") > 1.5 * learners("sobol")


@pytest.mark.slow
def test_a_long_search_still_closes_in_when_its_model_sees_only_some_trials(cli, monkeypatch):
    monkeypatch.setattr(score_model, "_MOST_RESULTS", 32)
    cli(*BOTH, "search.trials=60", "out=run")
    assert [len(stack.trials) for stack in stacks_in("run")] == [8] * 7 + [4]
    losses = [float(row["val_loss"] or math.inf) for row in rows("run/results.csv")]
    assert statistics.median(losses[-12:]) < sorted(losses[:8])[1]


@pytest.mark.slow
def test_it_keeps_away_from_where_trials_diverged(cli):
    def diverged(method):
        search = ("-m", "workload=rosenbrock", "train.steps=30", "optimizer=sgd", "search.trials=32")
        cli(*search, "optimizer.lr=tag(log,interval(1e-5,1e3))", f"search.method={method}", f"out={method}")
        return sum(row["status"] == "diverged" for row in rows(f"{method}/results.csv")[8:])

    assert diverged("bayes") < diverged("sobol") / 2


def test_while_everything_diverges_it_goes_on_with_sobols_points(cli):
    for method in ("bayes", "sobol"):
        rates = "optimizer.lr=tag(log,interval(1e30,1e38))"
        cli(*SEARCH, rates, f"search.method={method}", "search.trials=12", f"out={method}", status=1)
    assert values("bayes") == values("sobol")


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [7])
def test_it_resumes_in_the_middle_of_a_round_without_its_files(cli, interrupted, jobs):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/mine.yaml").write_text("defaults: [momentum]\nweight_decay: ${eval:1e-6/${.lr}}")
    search = (*BOTH, "optimizer=mine", "search.trials=20", "train.checkpoint_every=5")
    cli(*search, "out=straight")
    interrupted(*search, "out=paused", jobs=jobs)
    Path("conf/optimizer/mine.yaml").unlink()
    cli("resume", "paused")
    assert_same_results("straight", "paused")
    last = yaml.safe_load(Path("paused/19/.hydra/config.yaml").read_text())["optimizer"]
    assert last["weight_decay"] == pytest.approx(1e-6 / last["lr"]) and last["lr"] == values("paused")[-1]


@pytest.mark.slow
def test_a_larger_budget_extends_a_smaller_one(cli):
    cli(*BOTH, "search.trials=16", "out=small")
    cli(*BOTH, "search.trials=11", "reuse=small", "out=smaller")
    cli(*BOTH, "search.trials=24", "reuse=small", "out=large")
    assert not trained_rows("smaller") and [int(row["trial"]) for row in trained_rows("large")] == list(
        range(16, 24)
    )


@pytest.mark.slow
def test_seeds_share_one_search_and_other_lists_get_their_own(cli):
    widths = "model.hidden.0=int(interval(2,9))"
    cli(*SEARCH, widths, "seed=0,1", "scheduler=constant,cosine", "search.trials=12", "out=run")
    tried = {}
    for row in rows("run/results.csv"):
        tried.setdefault((row["scheduler"], row["seed"]), []).append(
            (row["optimizer.lr"], row["model.hidden.0"])
        )
    assert tried["cosine", "0"] == tried["cosine", "1"] and tried["constant", "0"] == tried["constant", "1"]
    assert [len(each) for each in tried.values()] == [12] * 4
    best = min(range(32, 48), key=lambda trial: summary(f"run/{trial}")["val_loss"] or math.inf)
    cli(*yaml.safe_load(Path(f"run/{best}/.hydra/overrides.yaml").read_text()), "out=again")
    assert summary("again")["val_loss"] == pytest.approx(summary(f"run/{best}")["val_loss"], rel=1e-3)


@pytest.mark.slow
def test_a_proposal_that_is_no_valid_value_gives_way_to_sobols(cli, monkeypatch):
    invalid = {"optimizer.lr": 0.1, "optimizer.momentum": 1.0}
    monkeypatch.setattr(bayes.Bayes, "_near_the_best", lambda *_: [invalid] * 2)
    cli(*BOTH, "search.trials=10", "out=run")
    momenta = values("run", "optimizer.momentum")
    assert len(set(momenta)) == 10 and max(momenta) < 1


def test_what_it_cannot_do_is_said(cli, refused):
    assert "Raise search.trials" in cli(*SEARCH, "search.trials=2").out
    assert "no effect" in refused("-m", "seed=0,1", "search.method=bayes")


@pytest.mark.slow
def test_a_search_is_a_plug_in_that_proposes(cli, monkeypatch):
    class Halving(Search):
        def propose(self, best_first, tried):
            return [{"optimizer.lr": 0.5 / 2**tried}]

    monkeypatch.setitem(searches.SEARCHES, "bayes", Halving)
    cli(*SEARCH, "search.trials=3", "out=run")
    assert values("run") == [0.5, 0.25, 0.125]


@pytest.mark.slow
def test_a_search_does_not_choose_among_data_sets(cli, refused):
    noises = "data.noise=interval(0.5,2)"
    assert "Give it a list, not an interval" in refused(*SEARCH, noises)
    assert "Give it a list, not an interval" in refused("compare", *TINY, "optimizer=sgd,adam", noises)
    assert "Add compare.by=data.noise" in refused("compare", *TINY, "optimizer=sgd,adam", "data.noise=1,2")
