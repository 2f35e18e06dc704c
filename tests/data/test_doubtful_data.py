"""Identifiers, dates and missing labels are not learnt from, and honest columns that resemble them are."""

import csv
import datetime
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from optrun._base.errors import InputError
from tests.support.datasets import load_csv, load_data

ROWS = 60
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROWS).round(3)
SORTED, MIXED = ["cat"] * 30 + ["dog"] * 30, ["cat", "dog"] * 30
COUNTER = np.arange(1, ROWS + 1)
RISING = np.cumsum(RNG.integers(1, 500, ROWS))
TASK = ("data=csv", "data.path=table.csv", "model=linear", "train.steps=2", "train.batch_size=4")


def table_of(columns):
    csv.writer(text := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def beside_noise(name, values, labels=MIXED):
    return table_of({name: values, "noise": NOISE, "kind": labels})


def with_labels(*labels):
    return table_of({"noise": NOISE, "kind": labels * (ROWS // len(labels))})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Id", COUNTER),
        ("PassengerId", RISING),
        ("Customer ID", RNG.permutation(RISING)),
        ("Unnamed: 0", COUNTER - 1.0),
        ("order_id", ["", *(f"A-{number}" for number in COUNTER[1:])]),
    ],
)
def test_a_named_identifier_is_left_out(name, values):
    table = beside_noise(name, values, SORTED)
    data = load_csv(table, missing="drop")
    assert data.fingerprint == load_csv(table, drop=[name]).fingerprint
    assert f"left out as an identifier: {name}" in data.describe()
    assert load_csv(table, keep=[name]).encoding["features"][0].startswith(name)


@pytest.mark.parametrize(
    ("name", "values", "labels", "reason"),
    [
        ("No.", COUNTER, MIXED, "counts the rows"),
        ("row", COUNTER[::-1], MIXED, "counts the rows"),
        ("row", RNG.permutation(COUNTER), MIXED, "counts the rows"),
        ("row", np.sort(RNG.choice(90, ROWS, replace=False)), MIXED, "counts the rows"),
        ("t", 1_700_000_000 + 3600 * COUNTER, MIXED, "counts the rows"),
        ("t", RISING / 1000, SORTED, "follows the order of the rows"),
        ("sample", RISING, SORTED, "follows the order of the rows"),
        ("Timestamp", RNG.permutation(RISING) / 7, MIXED, "holds dates"),
        ("name", [f"Person {number}" for number in [*COUNTER[:50], *COUNTER[:10]]], MIXED, "differs in most"),
    ],
)
def test_a_column_that_may_mark_the_rows_must_be_dropped_or_kept(name, values, labels, reason):
    table = beside_noise(name, values, labels)
    with pytest.raises(InputError, match=f"column {name} {reason}.*data.drop.*data.keep"):
        load_csv(table)
    assert load_csv(table, drop=[name]).encoding["features"] == ["noise"]
    assert load_csv(table, keep=[name]).encoding["features"][0].startswith(name)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%d %B %Y", "%b %Y"),
        *(
            "%Y-%m",
            "%Y%m%d",
            "%Y-%m-%dT%H:%M:%SZ",
            "%m/%d/%Y %I:%M %p",
            "%a, %d %b %Y %H:%M:%S +0000",
            "%H:%M",
        ),
    ],
)
def test_dates_are_refused_even_if_they_repeat(form):
    moments = [datetime.datetime(2024, 1 + row % 5, 13, row % 5) for row in range(ROWS)]
    table = beside_noise("day", [moment.strftime(form) for moment in moments])
    with pytest.raises(InputError, match="column day holds dates"):
        load_csv(table)
    assert len(load_csv(table, categorical=["day"]).encoding["features"]) == 6


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("income", RISING, MIXED),
        ("price", RNG.permutation(RISING), SORTED),
        ("x", np.linspace(0, 1, ROWS), MIXED),
        ("year", 2000 + COUNTER // 10, SORTED),
        ("store_id", COUNTER % 4, MIXED),
        ("ID", NOISE + 10, MIXED),  # an inner diameter
        ("paid", RNG.permutation(RISING), MIXED),
        ("month", ["May", "June", "March"] * 20, MIXED),
        ("age", ["10-19", "20-29", "30-39"] * 20, MIXED),
        ("place", ["Market 10", "Market 11", "NA"] * 20, MIXED),
    ],
)
def test_an_honest_feature_is_read_as_it_stands(name, values, labels):
    table = beside_noise(name, values, labels)
    assert load_csv(table).fingerprint == load_csv(table, strict=False).fingerprint


def test_a_curve_may_be_fitted_over_whole_numbers():
    assert load_csv(table_of({"x": COUNTER, "y": COUNTER**2})).encoding["features"] == ["x"]


@pytest.mark.parametrize(("name", "values"), [("id", COUNTER), ("day", ["2024-01-30", "2024-01-31"] * 30)])
def test_the_last_column_is_no_target_if_it_marks_the_rows(name, values):
    table = table_of({"noise": NOISE, "kind": MIXED, name: values})
    with pytest.raises(InputError, match=rf"last column, {name},.*data\.target"):
        load_csv(table)
    assert "kind=cat" in load_csv(table, target=name).encoding["features"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [*(("cat", "dog", label) for label in ("NA", "?", "nan", "NULL", "None", "-", "\\N")), ("1", "2", "-1")],
)
def test_a_label_that_may_be_missing_is_settled_as_its_message_says(cli, refused, no_figures, labels):
    Path("table.csv").write_text(with_labels(*labels))
    message = refused(*TASK)
    assert "row 4, column kind" in message
    dropping, keeping = re.search(r"rows with (.*)\. If it is a class, set (.*)\.", message).groups()
    for out, words, expected in (("dropped", dropping, labels[:2]), ("kept", keeping, labels)):
        cli(*TASK, *shlex.split(words), f"out={out}")
        assert sorted(json.loads(Path(out, "encoding.json").read_text())["classes"]) == sorted(expected)


def test_each_doubtful_label_is_settled_on_its_own():
    table = with_labels("EU", "NA", "?", "None", "other")
    for options in ({"keep_labels": ["NA"]}, {"missing": "drop"}, {"categorical": ["kind"]}):
        with pytest.raises(InputError, match="may mean that the label is missing"):
            load_csv(table, **options)
    with pytest.raises(InputError, match=r"row 5.*the target is missing"):
        load_csv(table, missing_labels=["None"])
    data = load_csv(table, missing="drop", keep_labels=["NA"], missing_labels=["None"])
    assert data.classes == ["EU", "NA", "other"]


@pytest.mark.parametrize(
    "labels", [("none", "mild"), ("+", "-"), ("-1", "1"), ("-1", "0", "1"), ("-2", "-1", "0")]
)
def test_honest_classes_need_no_key(labels):
    assert sorted(load_csv(with_labels(*labels)).classes) == sorted(labels)


@pytest.mark.parametrize(
    ("y", "expected", "settled_by"),
    [
        (["cat", "dog", np.nan], "example 3 holds 'nan'", {"keep_labels": ["nan"]}),
        ([b"cat", b"dog", b""], "example 3 holds ''", {"keep_labels": [""]}),
        ([0, 1, -100], "example 3 holds '-100'", {"keep_labels": [-100]}),
        ([[1, 0], [0, 1], [0, 0]], "example 3 has no class", {"task": "regression"}),
        ([0, 1, np.nan], "example 3 holds nan", None),
    ],
)
def test_a_missing_label_in_arrays_is_refused(y, expected, settled_by):
    np.savez("arrays.npz", x=NOISE, y=y * 20)
    with pytest.raises(InputError, match=expected):
        load_data("npz", path="arrays.npz")
    if settled_by:
        assert len(load_data("npz", path="arrays.npz", **settled_by).test.y) == 12


def test_a_row_counter_in_arrays_is_refused():
    np.savez("arrays.npz", x=np.stack([NOISE, COUNTER], 1), y=SORTED)
    with pytest.raises(InputError, match=r"\[:, 1\] counts the rows"):
        load_data("npz", path="arrays.npz")
    assert load_data("npz", path="arrays.npz", strict=False).shape == (2,)
    np.savez("curve.npz", x=COUNTER[:, None], y=COUNTER**2)
    assert load_data("npz", path="curve.npz").shape == (1,)
