"""A sweep holds exactly the values that it names, wherever it is written."""

import pytest
from helpers import TINY, rows
from hypothesis import given
from hypothesis import strategies as st
from test_config import SEEDED

from optrun._config.overrides import parse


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
    [("optimizer.lr=0.01,1e-2,0.1",), ("seed=3,3",), ("train.steps=int(interval(2,3))", "search.trials=4")],
)
def test_repeated_values_are_not_seeds(cli, no_figures, sweep):
    output = cli("-m", *TINY, *sweep, "out=run").out
    assert "±" not in output and "repeat another" in output
    assert {row["status"] for row in rows("run/results.csv")} == {"completed"}
