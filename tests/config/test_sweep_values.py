"""A sweep holds exactly the values that it names, wherever it is written."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optrun._config.overrides import parse
from tests.support.configs import SEEDED, drafts, write
from tests.support.folders import rows, summary
from tests.support.tasks import TINY


def values_of(sweep):
    return parse(f"key={sweep}", list).values


@SEEDED
@given(st.integers(-30, 30), st.integers(-30, 30), st.integers(-7, 7).filter(bool))
def test_a_range_of_decimals_is_pythons_range_of_whole_numbers(start, stop, step):
    if not (expected := list(range(start, stop, step))):
        return
    assert values_of(f"range({start},{stop},{step})") == expected
    tenths, expected = f"range({start / 10},{stop / 10},{step / 10})", [each / 10 for each in expected]
    assert values_of(tenths) == expected
    assert values_of(f"sort({tenths})") == sorted(expected)
    assert values_of(f"sort({tenths},reverse=true)") == sorted(expected, reverse=True)
    assert sorted(values_of(f"shuffle({tenths})")) == sorted(expected)


def test_other_forms_of_a_range(refused):
    assert repr(values_of("range(3)")) == repr(values_of("int(range(start=0,stop=3.0))")) == "[0, 1, 2]"
    assert repr(values_of("float(range(2))")) == "[0.0, 1.0]"
    for sweep, expected in (("range(0,1,0)", "not 0"), ("range(inf)", "finite"), ("range(3,1)", "no values")):
        assert expected in refused("-m", f"seed={sweep}")


@pytest.mark.parametrize(
    "sweep",
    [
        ("optimizer.lr=0.01,1e-2,0.1",),
        ("seed=3,3",),
        ("optimizer.weight_decay=0,0.0",),
        ("train.steps=int(interval(2,3))", "search.trials=4"),
    ],
)
def test_repeated_values_are_not_seeds(cli, no_figures, sweep):
    output = cli("-m", *TINY, *sweep, "out=run").out
    assert "±" not in output and "repeat another" in output
    assert {row["status"] for row in rows("run/results.csv")} == {"completed"}


def experiment_with(*params, name="mine"):
    lines = "".join(f"      {each}\n" for each in params)
    write(f"experiments/{name}.yaml", f"hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n{lines}")
    return f"experiment={name}"


@pytest.mark.slow
def test_keys_of_the_whole_command_are_obeyed_in_sweeper_params(cli, no_figures):
    params = ("optimizer.lr: interval(0.01,0.1)", "search.trials: 3", "rank_by: train_loss", "out: there")
    assert "Ranked by train_loss" in cli(experiment_with(*params), *TINY).out
    assert len(rows("there/results.csv")) == 3
    cli(
        "compare",
        experiment_with("optimizer: sgd,adam", "compare.seeds: 3", "search.trials: 1"),
        *TINY,
        "out=run",
    )
    assert len(rows("run/results.csv")) == 2 * 3 * (1 + 3)


@pytest.mark.parametrize(
    "param", ["rank_by: val_loss,train_loss", "out: a,b", "search.trials: 2,3", "cluster: local,dask"]
)
def test_they_are_refused_there_as_a_sweep(refused, param):
    assert "holds for the whole command" in refused(experiment_with(param), *TINY)


def test_they_cannot_vary_through_a_file_or_an_interpolation(refused):
    for count in (2, 3):
        write(f"experiments/n{count}.yaml", f"search: {{trials: {count}}}")
    search = ("-m", *TINY, "optimizer.lr=interval(0.01,0.1)")
    assert "search.trials holds for the whole" in refused(*search, "experiment=n2,n3")
    assert "search.trials holds for the whole" in refused(*search, "seed=2,3", "search.trials=${seed}")
    assert len(drafts("optimizer.lr=interval(0.01,0.1)", "seed=5", "search.trials=${seed}")) == 5


def test_a_files_key_without_effect_is_named(cli, no_figures):
    write("experiments/mine.yaml", "plot: {yscale: log}")
    assert "plot.yscale: no effect" in cli("experiment=mine", *TINY).out


@pytest.mark.parametrize("prefix", ["", "+"])
def test_a_main_config_without_a_place_for_an_experiment_takes_one(cli, no_figures, prefix):
    write(
        "conf/config.yaml",
        "defaults: [optimizer: adamw, scheduler: constant, model: mlp, data: blobs, _self_]",
    )
    write("experiments/short.yaml", "train: {steps: 3}")
    chosen = (f"{prefix}experiment=short", f"{prefix}workload=rosenbrock", f"{prefix}cluster=local")
    cli("--config-name", "config", *chosen, "out=run")
    assert summary("run")["steps"] == 3 and Path("run/paths.png").exists()
