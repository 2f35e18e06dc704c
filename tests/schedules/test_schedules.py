import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optrun import schedules
from optrun._base.errors import InputError
from optrun._schema import presets
from optrun._schema.options import parse_duration, to_steps
from optrun.schedules._schedule import find_curve
from tests.support.folders import column, rows
from tests.support.tasks import SCHEDULES, TINY

SEEDED = settings(derandomize=True, deadline=None, max_examples=300, database=None)
ANYTHING = st.one_of(
    st.integers(-3, 60),
    st.floats(),
    st.booleans(),
    st.none(),
    st.text("0123456789.%epE-x ", max_size=6),
    st.lists(st.integers(-1, 60), max_size=3),
)


def curve_of(name):
    return find_curve(presets.load_preset("scheduler", name)["_target_"])


def create(name, **options):
    return schedules.create(name, None if curve_of(name).absolute else 0.1, **options)


@pytest.mark.parametrize(
    ("duration", "steps"),
    [
        (500, 500),
        (1e3, 1000),
        ("1e3", 1000),
        ("10%", 25),
        ("0.01%", 1),
        ("0%", 0),
        ("3ep", 108),
        ("0.5ep", 18),
        ("1%", 3),
    ],
)
def test_duration(duration, steps):
    assert to_steps("", parse_duration(duration), 250, 36) == steps


def test_fraction_suggests_a_share():
    with pytest.raises(ValueError, match=r"warmup_steps=0.1.*10%"):
        create("constant", warmup_steps=0.1)


@pytest.mark.slow
@SEEDED
@given(ANYTHING)
def test_a_duration_is_understood_or_refused(value):
    try:
        warmup = create(
            "constant", warmup_steps=value, total_steps=10**16 // 100, steps_per_epoch=10
        ).warmup_steps
    except InputError as error:
        assert "warmup_steps" in str(error)
        return
    text = str(value).strip().lower()
    scale = 10**12 if text.endswith("%") else 10 if text.endswith("ep") else 1
    assert not isinstance(value, bool)
    assert warmup == pytest.approx(
        float(text.removesuffix("%").removesuffix("ep")) * scale, abs=0 if scale == 1 else 1
    )


@pytest.mark.slow
@settings(SEEDED, max_examples=1500)
@given(st.sampled_from(SCHEDULES), st.data())
def test_any_options_give_finite_rates_or_a_message(name, data):
    options = data.draw(st.dictionaries(st.sampled_from(list(curve_of(name).options)), ANYTHING, max_size=2))
    try:
        rate = create(name, **{"total_steps": 40} | options)
        rates = [rate(step) for step in range(70)]
    except InputError:
        return
    assert all(isinstance(value, float) and 0 <= value < math.inf for value in rates)


@pytest.mark.parametrize("name", SCHEDULES)
def test_warmup_composes(name):
    rate = create(name, total_steps=100, warmup_steps=4, warmup_start_lr=None)
    peak = rate(4) if curve_of(name).absolute else 0.1
    assert [rate(step) for step in range(4)] == pytest.approx([peak * share / 5 for share in range(1, 5)])
    if name not in ("one_cycle", "cyclic", "range_test", "expression", "oneflow_lambda"):  # these start lower
        assert rate(4) == peak


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("lengths", [(1, 0), (1, 1), (5, 5)])
def test_phases_of_length_zero_and_steps_past_the_end(name, lengths):
    rate = create(
        name, total_steps=lengths[0], warmup_steps=lengths[1], **({"decay_steps": 0} if name == "wsd" else {})
    )
    assert all(0 <= rate(step) <= 0.1 for step in (*range(8), 10**6))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("linear", {"warmup_steps": 2, "warmup_start_lr": 0}, [0, 0.5, 1, 0.75, 0.5, 0.25, 0, 0]),
        (
            "cosine",
            {"warmup_steps": 4, "warmup_mode": "constant", "min_ratio": 0.5},
            [0.2] * 4 + [1, 0.75, 0.5, 0.5],
        ),
        ("wsd", {"warmup_steps": 0, "decay_steps": 2}, [1, 1, 1, 1, 1, 0.5, 0, 0]),
        ("step", {"warmup_steps": 1, "step_size": 2, "gamma": 0.5}, [0.5, 1, 0.5, 0.5, 0.25]),
        ("exponential", {"warmup_steps": 1, "step_size": 2, "gamma": 0.25}, [0.5, 1, 0.5, 0.25]),
        ("inverse_sqrt", {"warmup_steps": 1}, [0.5, 1, 2**-0.5, 3**-0.5, 0.5]),
        ("range_test", {"start_ratio": 1e-5}, [1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 1]),
        ("expression", {"expression": "1 if step < 2 else min(1, step / total_steps)"}, [1, 1, 1 / 3, 0.5]),
    ],
)
def test_rates(name, options, expected):
    rate = schedules.create(name, lr=1, total_steps=6, **options)
    assert [rate(step) for step in range(len(expected))] == pytest.approx(expected)


def test_table_holds_its_last_rate_and_takes_no_lr():
    assert [schedules.create("table", values=[3, 1])(step) for step in range(3)] == [3, 1, 1]
    with pytest.raises(ValueError, match="absolute"):
        schedules.create("table", lr=0.1)


def test_plateau_ignores_warmup_and_remembers_the_past():
    rate = schedules.create("plateau", lr=1, patience=0, warmup_steps=3)
    for step in range(5):
        rate.observe(step, step)
    assert [rate(step) for step in range(2, 7)] == [0.75, 1, 1, 0.1, 0.1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "9**9**9",
        "1/step",
        "-1",
        "().__class__",
        "'a'*9",
        "1<<9",
        "open(1)",
        "stp",
        "2^step",
        "[1]",
        "1+" * 600 + "1",
        "cos",
    ],
)
def test_bad_expression_is_refused(refused, text):
    message = refused("scheduler=expression", f'scheduler.expression="{text}"', *TINY)
    assert "expression" in message or "rate at step 0 is -0.01" in message


@pytest.mark.slow
def test_plot_holds_exactly_the_rates_of_training(cli, no_figures):
    task = (*TINY, "train.steps=200", "scheduler.warmup_steps=0.2ep", "train.eval_every=4")
    cli("-m", *task, "scheduler=glob(*)", "out=runs")
    for row in rows("runs/results.csv"):
        log = f"runs/{row['trial']}/metrics.csv"
        metrics = [f"plot.metrics={log}"] * ("plateau" in row["scheduler"])
        cli("plot", *task, f"scheduler={row['scheduler']}", *metrics, "out=rates.csv")
        assert column("rates.csv", row["scheduler"]) == column(log, "lr")
        if row["scheduler"] == "plateau":
            assert min(column(log, "lr")[50:]) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_plot_writes_each_type(cli, tmp_path, ending, start):
    labels = "plot.labels=['$x_{','[red]','=1+1']"
    result = cli("plot", f"out=new folder/a,b=é.{ending}", "plot.yscale=log", "plot.size=[6,4]", labels)
    assert (tmp_path / "new folder" / f"a,b=é.{ending}").read_bytes().startswith(start)
    assert "[red]" in result.out and "demonstration" in result.out


@pytest.mark.slow
def test_plot_defaults_and_the_whole_gallery(cli, tmp_path):
    cli("plot", "out=default.csv")
    assert list(rows("default.csv")[0]) == ["step", "warmup", "cosine", "plateau"]
    assert sorted(set(column("default.csv", "plateau"))) == pytest.approx([1e-4, 1e-3, 1e-2])
    cli("plot", "scheduler=cosine", "scheduler.total_steps=30", "plot.labels=['=A1']", "out=default.csv")
    assert len(column("default.csv", "'=A1")) == 30
    result = cli("plot", "scheduler=glob(*)")
    assert all(name in result.out for name in SCHEDULES) and list(tmp_path.glob("outputs/*/schedules.png"))


def test_a_plot_has_the_tail_of_a_training_that_outlasts_its_schedule(cli, no_figures):
    schedule = ("scheduler=cosine", "scheduler.total_steps=14", "scheduler.min_ratio=0.1")
    cli("plot", *schedule, "out=alone.csv")
    cli("plot", *schedule, "train.steps=30", "out=longer.csv")
    cli(*TINY, *schedule, "train.steps=30", "out=run")
    assert len(column("alone.csv", "cosine")) == 14
    assert column("longer.csv", "cosine") == column("run/metrics.csv", "lr")
