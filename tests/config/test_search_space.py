"""What a comparison searches, and the intervals that it is written in."""

from pathlib import Path

import numpy as np
import pytest

from optrun._config.arguments import Arguments, read_request
from optrun._config.overrides import parse
from optrun._schema.interval import Interval, sobol_points
from optrun._spec.maker import SpecMaker
from optrun._study import comparison
from optrun._study.ranges import grown, scaled
from tests.support.folders import rows
from tests.support.tasks import OPTIMIZERS, SCHEDULES, TINY

RULE = """
import optrun

@optrun.rule
def step(p, momentum=0.9, slow_beta=0.999, beta_scale=0.01, evenness=0.5):
    return p.state("m").lerp_(p.grad, 1 - momentum)
"""


def first_round(*overrides):
    return comparison.first_round(read_request(Arguments([*TINY, *overrides], multirun=True)), SpecMaker())


def searched(*overrides):
    """Return the ranges of the first candidate, by their keys without the group."""
    first = first_round("train.batch_size=8,16", "search.trials=1", "compare.tunings=1", *overrides)
    return {key.partition(".")[2]: span for key, span in first.comparison.candidates[0].ranges.items()}


def write_preset(text):
    Path("conf/optimizer").mkdir(parents=True, exist_ok=True)
    Path("conf/optimizer/mine.yaml").write_text(text)
    Path("my_rule.py").write_text(RULE)


@pytest.mark.parametrize(
    ("overrides", "keys"),
    [
        ("optimizer=adamw", "lr weight_decay beta1 beta2"),
        ("optimizer=adamw scheduler=warmup_cosine", "lr weight_decay beta1 beta2 warmup_steps"),
        ("optimizer=sgd scheduler=cosine", "lr weight_decay"),
        ("optimizer=sgd scheduler=wsd", "lr weight_decay warmup_steps decay_steps"),
        ("optimizer=momentum", "lr weight_decay momentum"),
        ("optimizer=rmsprop", "lr weight_decay rho"),
        ("optimizer=prodigy", "weight_decay beta1 beta2"),
        ("optimizer=muon", "lr weight_decay momentum beta1 beta2 adamw_lr_ratio"),
        ("optimizer=lion optimizer.adamw_for=[role:bias]", "lr weight_decay beta1 beta2 adamw_lr_ratio"),
        ("optimizer=adamw optimizer.beta2=0.9 optimizer.weight_decay=0", "lr beta1"),
        ("optimizer=adamw optimizer.vary.beta1=0.9", "lr weight_decay beta2"),
        ("optimizer=sgd scheduler=warmup scheduler.warmup_steps=5", "lr weight_decay"),
        ("optimizer=torch.optim.Adam", "lr weight_decay betas.0 betas.1"),
        ("optimizer=torch.optim.Adam +optimizer.betas=[0.5,0.6]", "lr weight_decay"),
        ("optimizer=torch.optim.RMSprop", "lr weight_decay alpha"),
        ("optimizer=torch.optim.SGD", "lr weight_decay"),
    ],
)
def test_what_is_searched(overrides, keys):
    assert set(searched(*overrides.split())) == set(keys.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    [
        *(f"optimizer={name}" for name in OPTIMIZERS),
        *(f"scheduler={name}" for name in SCHEDULES if name != "table"),
    ],
)
def test_every_presets_ranges_hold_valid_values(choice):
    first = first_round(choice, "train.batch_size=8,16", "search.trials=8", "search.method=sobol")
    ranges = first.searches[0].ranges
    tried = [{key: spec.planned.swept[key] for key in ranges} for spec in first.specs[:8]]
    assert tried == sobol_points(ranges, 8) and "optimizer.weight_decay" in ranges


def test_a_rule_of_the_users_gets_the_same_with_its_own_ranges_over_that():
    write_preset(
        "_target_: my_rule.step\nmomentum: 0.8\n_search_: {evenness: 'interval(0,1)', weight_decay: null}"
    )
    found = searched("optimizer=mine")
    assert set(found) == {"lr", "momentum", "slow_beta", "evenness"}
    assert found["momentum"] == searched("optimizer=adamw")["beta1"]
    assert found["slow_beta"] == searched("optimizer=adamw")["beta2"]
    assert set(searched("optimizer=my_rule.step")) == {"lr", "weight_decay", "momentum", "slow_beta"}


def test_a_variant_keeps_the_values_that_make_it_one():
    write_preset("defaults: [adamw]\nlr: 0.1\nbeta1: 0.8\nweight_decay: 0.3")
    assert set(searched("optimizer=mine")) == {"lr", "beta2"}


def test_a_presets_range_with_bad_values_is_refused(refused):
    write_preset("defaults: [adamw]\n_search_: {beta1: 'interval(0.5,1.5)'}")
    assert "_search_ of optimizer.beta1=1.49: expected" in refused("compare", *TINY, "optimizer=mine,sgd")


def test_a_formula_is_not_searched_over():
    write_preset("_target_: adam\nbeta2: ${.beta1}")
    assert set(searched("optimizer=mine")) == {"lr", "weight_decay", "beta1"}


def test_list_shows_the_space(cli):
    assert "searches optimizer.beta1 in tag(near_one,interval(0.4,0.98))" in cli("list", "adamw").out
    assert "warmup_steps in tag(log,percent,interval(1,60))" in cli("list", "warmup_cosine").out


def interval_of(text):
    return parse(f"key={text}", choices_of=None).interval


def test_near_one_is_even_in_the_logarithm_of_the_distance_from_1():
    interval = interval_of("tag(near_one,interval(0.9,0.9999))")
    assert [interval.at(share) for share in np.linspace(0, 1, 4)] == [0.9, 0.99, 0.999, 0.9999]
    assert interval.share_of(0.99) == pytest.approx(1 / 3) and interval_of(str(interval)) == interval


def test_percent_gives_durations(cli, saved):
    interval = interval_of("tag(percent,log,interval(1,64))")
    assert [interval.at(share) for share in (0, 0.5, 1)] == ["1%", "8%", "64%"]
    cli("-m", *TINY, f"scheduler.warmup_steps={interval}", "search.trials=8", "out=run")
    assert all(row["scheduler.warmup_steps"].endswith("%") for row in rows("run/results.csv"))
    against_warmup = saved["curves.png"].axes[-1]
    assert against_warmup.get_xscale() == "log" and against_warmup.xaxis.get_major_formatter()(10) == "10%"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tag(near_one,interval(0.5,1))", "from 0 to below 1"),
        ("tag(near_one,log,interval(0.5,0.9))", "no other tag"),
        ("tag(nearone,interval(0.5,0.9))", "log, near_one and percent"),
        ("tag(percent,interval(1,9))", "expected a number"),
    ],
)
def test_a_bad_tag_is_refused(refused, text, said):
    assert said in refused("-m", f"optimizer.beta1={text}")


def anything(value):
    return True


@pytest.mark.parametrize(
    ("interval", "best", "is_allowed", "ends"),
    [
        (Interval(1e-3, 1.0, log=True), 0.03, anything, (1e-3, 1)),
        (Interval(1e-3, 1.0, log=True), 0.9, anything, (1e-3, 10)),
        (Interval(1e-3, 2e-3, log=True), 1e-3, anything, (1e-4, 2e-3)),
        (Interval(1e-3, 1.0, log=True), 0.9, lambda value: value < 2, (1e-3, 1.778)),
        (Interval(1e-3, 1.0, log=True), 0.9, lambda value: value <= 1, (1e-3, 1)),
        (Interval(0.4, 0.98, near_one=True), 0.4, anything, (0, 0.98)),
        (Interval(0.0, 0.9), 0.0, anything, (0, 0.9)),
        (Interval(0.0, 0.9), 0.9, anything, (0, 0.975)),
        (Interval(1.0, 60.0, log=True, percent=True), "59%", anything, (1, 80.01)),
        (Interval(2, 7), 7, anything, (2, 10)),
    ],
)
def test_a_range_grows_at_the_edge_where_the_best_lies_as_far_as_it_may(interval, best, is_allowed, ends):
    found = grown(interval, best, is_allowed)
    assert (found.low, found.high) == pytest.approx(ends)


@pytest.mark.parametrize(
    ("interval", "value", "neighbours"),
    [
        (Interval(1e-3, 1.0, log=True), 0.8, [0.4, 1.6]),
        (Interval(0.4, 0.98, near_one=True), 0.9, [0.95, 0.8]),
        (Interval(0.4, 0.98, near_one=True), 0.4, [0.7, 0]),
        (Interval(1.0, 60.0, log=True, percent=True), "60%", ["30%", "84.85%"]),
        (Interval(1, 9), 3, [1, 6]),
    ],
)
def test_a_number_is_halved_and_doubled_within_its_limits(interval, value, neighbours):
    assert [scaled(interval, value, factor, anything) for factor in (0.5, 2)] == neighbours
