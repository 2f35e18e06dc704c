import functools
import gzip
import hashlib
import http.server
import json
import random
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, rows

from optrun import _data
from optrun._data import idx
from optrun._errors import InputError
from optrun._options import check_values
from optrun._presets import Choice

R = random.Random(0)
LINES = [["größe", "count", "colour", "Kind"]] + [
    [
        f"{R.gauss(0, 3):.2f}",
        str(R.randint(-5, 900)),
        R.choice(["red", "blå", "dark green"]),
        R.choice(["cat", "dog"]),
    ]
    for _ in range(40)
]


def load(name, **options):
    return _data.load(Choice(name, check_values(_data.data_options(name), options)))


def text_of(lines=LINES, separator=",", end="\n"):
    return "".join(separator.join(line) + end for line in lines)


def load_csv(content, **options):
    Path("table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load("csv", path="table.csv", **options)


def with_cell(row, column, cell):
    lines = [list(line) for line in LINES]
    lines[row][column] = cell
    return text_of(lines)


@pytest.mark.parametrize(
    "content",
    [
        text_of(separator=";"),
        text_of(separator="\t"),
        text_of(separator=", "),
        text_of(separator=";").replace(".", ","),
        text_of([[f'"{cell.replace(".", ",")}"' for cell in line] for line in LINES]),
        text_of(end="\r\n").encode("utf-8-sig"),
        text_of(separator="\t").encode("utf-16"),
        text_of().encode("cp1252"),
        text_of(end="\n\n"),
        text_of() + ",,,\n,,,\n",
        text_of(end=",\n"),
        "Pets of 2026\n\n" + text_of(),
        "Pets of 2026;;;\n;;;\n" + text_of(separator=";"),
        "sep=;\n" + text_of(separator=";"),
        text_of([["", *LINES[0]], *([str(index), *line] for index, line in enumerate(LINES[1:]))]),
        text_of().replace("Kind", "KIND "),
        text_of().replace("blå", "bla\u030a", 1),
    ],
)
def test_a_table_as_people_save_it(content):
    assert load_csv(content, target="kind").fingerprint == load_csv(text_of()).fingerprint


def test_encoding_and_standardising():
    data = load_csv(text_of())
    assert data.encoding["features"] == ["größe", "count", "colour=blå", "colour=dark green", "colour=red"]
    assert data.classes == ["cat", "dog"] and [len(each.y) for each in (data.train, data.val, data.test)] == [
        29,
        3,
        8,
    ]
    assert data.train.x.mean(0) == pytest.approx(0, abs=1e-6) and data.train.x.std(0) == pytest.approx(1)
    restored = (
        np.vstack([each.x for each in (data.train, data.val, data.test)]) * data.encoding["scale"]
        + data.encoding["mean"]
    )
    assert sorted(restored[:, 0]) == pytest.approx(sorted(float(line[0]) for line in LINES[1:]), abs=1e-5)
    assert load_csv(text_of(LINES[1:])).fingerprint == data.fingerprint  # no header


def test_task_is_inferred_and_can_be_set():
    assert load_csv(text_of(), target="größe").classes is load_csv(text_of(), target="count").classes is None
    numbered = text_of().replace("cat", "-7").replace("dog", "1000")
    assert load_csv(numbered).classes == ["-7", "1000"]
    assert set(load_csv(numbered, task="regression").train.y.flat) == {-7, 1000}
    assert load_csv(numbered, task="regression", standardize_target=True).train.y.std() == pytest.approx(1)
    assert (
        len(load_csv(with_cell(3, 1, "many"), categorical=["count"], drop=["colour"]).encoding["features"])
        > 30
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (with_cell(3, 0, ""), "row 4, column größe: the cell is empty"),
        ("Title\n\n" + with_cell(3, 1, "n/a"), "row 6, column count: 'n/a' is not"),
        (with_cell(3, 1, "nan"), "row 4, column count"),
        (with_cell(3, 1, "1e999"), "not a finite"),
        (with_cell(40, 3, "Cat"), "row 41, column Kind: 'Cat' and 'cat' may be one"),
        (with_cell(5, 3, ""), "row 6, column Kind: the target is empty"),
        (with_cell(5, 3, "cat,extra"), "row 6: it has 5 cells"),
        ("a;y\n" + "1,234;cat\n5,678;dog\n" * 9, "decimals or thousands"),
        ("a,y\n" + "$12,cat\n$13,dog\n" * 9, "'$12' is not a plain number"),
        ("id,y\n" + "".join(f"name{index},{index % 2}\n" for index in range(1100)), "data.drop"),
        ("a,y\n" + "1,cat\n" * 9, "has 1"),
        ("a,y\n", "no rows"),
        ("", "empty"),
        (bytes(range(256)) * 9, "table.csv"),
    ],
)
def test_a_bad_table_names_the_cause(content, expected):
    with pytest.raises(InputError) as error:
        load_csv(content)
    assert expected in str(error.value)


def test_an_ambiguous_comma_can_be_settled():
    table = "a;y\n" + "1,234;cat\n" * 9 + "1,234;dog\n" * 9
    assert [
        load_csv(table, decimal=mark).encoding["mean"][0] for mark in ("comma", "point")
    ] == pytest.approx([1.234, 1234])


def test_names_stay_text(cli):
    Path("a b=é.csv").write_text(
        text_of().replace("Kind", "=SUM($A) [bold]").replace("colour", "$x_{"), encoding="utf-8"
    )
    task = ("data=csv", "data.path=a b=é.csv", "train.batch_size=8", "train.steps=4")
    output = cli("-m", *task, "data.target='=SUM($A) [bold]','$x_{'", "out=run").out
    assert "=SUM($A) [bold]" in output and "40 rows" in output and "2 classes (cat, dog)" in output
    assert [row["data.target"] for row in rows("run/results.csv")] == ["'=SUM($A) [bold]", "$x_{"]
    assert json.loads(Path("run/0/encoding.json").read_text())["classes"] == ["cat", "dog"]


def test_npz():
    x, y = np.arange(60.0).reshape(20, 3), np.array(["b", "a"] * 10)
    np.savez("whole.npz", X=x, y=y)
    np.savez(
        "split.npz",
        x_train=x[:15],
        y_train=np.eye(2)[np.arange(15) % 2],
        x_test=x[15:],
        y_test=np.eye(2)[[0] * 5],
    )
    assert load("npz", path="whole.npz").classes == ["a", "b"]
    split = load("npz", path="split.npz", val_fraction=0)
    assert split.test.y.tolist() == [0] * 5 and split.test.x.min() > split.train.x.max()


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"a": [1]}, "It has a"),
        ({"x": np.ones((4, 2)), "y": [1, 2]}, "do not fit"),
        ({"x": [[1], [np.nan]], "y": [0, 1]}, "example 2 holds nan"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "cannot be read"),
    ],
)
def test_bad_npz(arrays, expected):
    np.savez("bad.npz", **arrays)
    with pytest.raises(InputError, match=expected):
        load("npz", path="bad.npz")


def write_idx(folder, zipped, promised=10):
    Path(folder).mkdir()
    for name in idx.FILES:
        images = struct.pack(">4I", 0x803, promised, 2, 3) + bytes([0, 51, 255] * 20)
        content = images if "images" in name else struct.pack(">2I", 0x801, 10) + bytes([0, 1] * 5)
        Path(folder, name + ".gz" * zipped).write_bytes(gzip.compress(content) if zipped else content)


@pytest.mark.parametrize("zipped", [False, True])
def test_idx(zipped):
    write_idx("good", zipped)
    data = load("mnist", path="good")
    assert data.shape == (2, 3) and data.test.x[0].tolist() == pytest.approx([0, 0.2, 1] * 2)
    for promised in (11, 2**32 - 1):
        write_idx(str(promised), zipped, promised)
        with pytest.raises(InputError, match="header promises"):
            load("mnist", path=str(promised))


def test_download_checks_sums_and_happens_once(monkeypatch, tmp_path):
    write_idx("served", zipped=True)
    sums = [hashlib.md5(Path("served", f"{name}.gz").read_bytes()).hexdigest() for name in idx.FILES]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(
            idx, "DOWNLOADS", {"mnist": (address, sums), "fashion_mnist": (address, ["0" * 32] * 4)}
        )
        first = load("mnist")
        with pytest.raises(InputError, match="wrong checksum"):
            load("fashion_mnist")
        server.shutdown()
    assert load("mnist").fingerprint == first.fingerprint == load("mnist", path="served").fingerprint
    with pytest.raises(InputError, match=r"failed.*data\.path"):
        load("fashion_mnist")


@pytest.mark.parametrize("name", ["spirals", "blobs", "regression", "mnist1d"])
def test_generated_data_is_fixed_by_its_seed(name):
    data = load(name)
    assert [len(each.y) for each in (data.train, data.val, data.test)] == [3600, 400, 1000]
    assert load(name).fingerprint == data.fingerprint != load(name, seed=1).fingerprint


def test_a_command_reads_each_data_set_once(cli, no_figures, monkeypatch):
    seeds, load_choice = [], _data.load
    monkeypatch.setattr(
        _data, "load", lambda choice: seeds.append(choice.options["seed"]) or load_choice(choice)
    )
    cli("-m", *TINY, "train.steps=2", "optimizer=sgd,adam", "data.seed=range(6)", "out=run")
    assert seeds == list(range(6))


def test_data_sets_beyond_the_memory_budget_are_let_go(monkeypatch):
    first, second, third = (
        Choice("spirals", {"noise": 0.2, "val_fraction": 0.1, "seed": seed}) for seed in range(3)
    )
    datasets = _data.Datasets()
    kept, dropped = datasets.get(first), datasets.get(second)
    monkeypatch.setattr(_data, "_HELD_BYTES", 2 * kept.bytes)
    datasets.get(first)
    datasets.get(third)
    assert datasets.get(first) is kept and datasets.get(second) is not dropped
