"""Tables as people really save or type them."""

import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest

from optrun._base.errors import InputError
from tests.support.datasets import load_csv, load_data
from tests.support.folders import rows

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


def text_of(lines=LINES, separator=",", end="\n"):
    return "".join(separator.join(line) + end for line in lines)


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
    assert data.classes == ["cat", "dog"]
    assert [len(split.y) for split in (data.train, data.val, data.test)] == [29, 3, 8]
    assert data.train.x.mean(0) == pytest.approx(0, abs=1e-6) and data.train.x.std(0) == pytest.approx(1)
    restored = (
        np.vstack([split.x for split in (data.train, data.val, data.test)]) * data.encoding["scale"]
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
        ("a,y\n" + "".join(f"name{index // 2},{index % 2}\n" for index in range(2200)), "limit is 1,000"),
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


WORDS = [[cell.replace(" ", "_") for cell in line] for line in LINES]


def lined_up(lines, form="{:>12}", separator=" "):
    return text_of([[form.format(cell) for cell in line] for line in lines], separator)


@pytest.mark.parametrize(
    "content",
    [
        lined_up(WORDS),
        lined_up(LINES, "{:<12}"),
        lined_up(WORDS).replace(".", ","),
        lined_up([[f'"{cell}"' if " " in cell else cell for cell in line] for line in LINES], "{:<13}", "\t"),
        lined_up([LINES[0], ["-----"] * 4, *LINES[1:]]),
        lined_up([["", *WORDS[0]], *([str(index), *line] for index, line in enumerate(WORDS[1:]))]),
        lined_up(LINES, "{:<12}", ","),
        text_of(WORDS, " "),
        "".join(
            "\t".join(line).replace("\t", "\t" * (1 + index % 2), 1) + "\n"
            for index, line in enumerate(LINES)
        ),
        "# " + text_of(),
        "#" + text_of(separator="\t"),
        "# " + text_of(WORDS, " "),
        "# Made by a script, on a Friday\n# " + lined_up(WORDS),
        "# a, b, c, d\n" + text_of() + "# the end\n",
        "Pets of the year\n\n" + lined_up(WORDS),
        "Pets, 2026\n" + text_of(),
        "Pets, by size, 2026\n" + text_of(),
        "Pets, by size, colour, and kind\n" + text_of(),
        "Pets, by size, colour, and kind, in 2026\nSource: a survey, unpublished\n" + text_of(),
        "Pets;by;size;2026\n\n" + text_of(separator=";"),
        "Pets, by size, 2026,\n,,,\n" + text_of(),
        text_of([LINES[0], *([f"r{index}", *line] for index, line in enumerate(LINES[1:]))]),
        text_of([LINES[0], ["---"] * 4, *LINES[1:]], " | "),
        text_of(end="\r"),
        f"```csv\n{text_of()}```\n",
        text_of([LINES[0], *([line[0].replace("1", "１"), *line[1:]] for line in LINES[1:])]),
    ],
)
def test_columns_that_are_lined_up_comments_and_titles(content):
    data, clean = load_csv(content), load_csv(text_of())
    assert data.fingerprint == clean.fingerprint
    assert [name.replace("_", " ") for name in data.encoding["features"]] == clean.encoding["features"]


@pytest.mark.parametrize("title", ["", "Pets, by size\n", "# Pets\n"])
@pytest.mark.parametrize("form", [text_of, lined_up])
def test_no_row_is_taken_for_a_header_that_is_not_there(title, form):
    assert load_csv(title + form(WORDS[1:])).fingerprint == load_csv(text_of()).fingerprint


@pytest.mark.parametrize("name", ["#", "# of legs"])
def test_a_name_may_start_with_a_hash(name):
    assert load_csv(with_cell(0, 0, name)).encoding["features"][0] == name


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("late", ["Washington, DC", '12" pipe', "Zürich", "two\nlines", "'s-Hertogenbosch"])
def test_an_accent_or_a_quote_may_come_late(encoding, late):
    table = [["x", "city"], *([index / 7, "ab"[index % 2] * 30] for index in range(6000)), [1, late]]
    csv.writer(text := io.StringIO()).writerows(table)
    content = text.getvalue().encode(encoding)
    if (encoding, late) == ("cp1252", "Zürich"):
        with pytest.raises(InputError, match=r"data\.encoding"):
            load_csv(content)
    else:
        assert set(load_csv(content).classes) == {"a" * 30, "b" * 30, late}


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["Müller", "Åse"], "cp1252"),
        (["café", "thé"], "cp850"),
        (["犬", "猫"], "shift_jis"),
        (["да", "нет"], "cp1251"),
    ],
)
def test_an_encoding_that_could_only_be_guessed_must_be_named(names, encoding):
    table = "x;name\r\n" + "".join(f"{index / 7};{names[index % 2]}\r\n" for index in range(30))
    with pytest.raises(InputError, match=r"data\.encoding"):
        load_csv(table.encode(encoding))
    assert load_csv(table.encode(encoding), encoding=encoding).classes == load_csv(table).classes == names


def test_a_wrong_encoding_is_refused():
    table = text_of()
    for encoding, expected in (("utf-8", "it is not in utf-8"), ("klingon", "no such encoding")):
        with pytest.raises(InputError, match=expected):
            load_csv(table.encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize("labels", [["10²", "10³"], ["½", "ﬁn"], ["01", "02"], ["m²", "µm"], ["Ａ", "ｶ"]])
def test_text_is_kept_as_typed(labels):
    data = load_csv(
        "size²,y\n" + "".join(f"10{'²³'[index % 2]},{labels[index % 2]}\n" for index in range(30))
    )
    assert data.encoding["classes"] == labels
    assert data.encoding["features"] == ["size²=10²", "size²=10³"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (with_cell(3, 1, "10²"), "'10²' is not a plain number"),
        (with_cell(3, 3, '"cat'), "line 4: a quote opens"),
        (lined_up([*WORDS[:5], ["1.5", "", "red", "cat"], *WORDS[5:]]), "row 6: it has 3 cells"),
        (text_of([LINES[0], ["cm", "pieces", "name", "name"], *LINES[1:]]), "row 2, column größe"),
        (with_cell(3, 2, "r\0d"), "line 4: it holds a NUL"),
        ("# " + with_cell(1, 0, "about 3"), "row 2, column größe"),
        ("a, b, y\n" + ",,cat\n" + "1,2,dog\n" * 9, "row 2, column a"),
        (text_of([LINES[0], ["cm", "pieces", "", ""], *LINES[1:]]), "row 2, column"),
        (with_cell(3, 0, "NA"), "data.missing=drop"),
        (with_cell(3, 3, ""), "data.missing=drop"),
    ],
)
def test_what_is_ambiguous_is_refused(content, expected):
    with pytest.raises(InputError) as error:
        load_csv(content)
    assert expected in str(error.value)


@pytest.mark.parametrize("has_header", [True, False])
def test_rows_with_a_missing_cell_in_use_can_be_dropped(has_header):
    lines = [list(line) for line in LINES]
    for row, column, cell in ((1, 1, "?"), (2, 0, ""), (5, 1, "NA"), (5, 3, ""), (9, 3, "n/a"), (11, 2, "")):
        lines[row][column] = cell
    dropped = ["colour" if has_header else "3"]
    data = load_csv(text_of(lines[not has_header :]), missing="drop", drop=dropped)
    whole = [line for row, line in enumerate(LINES) if row not in (1, 2, 5, 9)]
    assert data.fingerprint == load_csv(text_of(whole), drop=["colour"]).fingerprint
    assert "4 rows dropped for missing cells (2 in " in data.describe()
    with pytest.raises(InputError, match="every row has a missing cell"):
        load_csv("a,b,y\n" + "1,,cat\n,2,dog\n" * 9, missing="drop")


def test_standardising_can_be_left_out():
    data = load_csv(text_of(), standardize=False, drop=["colour"])
    assert {value for split in data.splits.values() for value in split.x[:, 1]} == {
        int(line[1]) for line in LINES[1:]
    }
    assert (data.encoding["mean"], data.encoding["scale"]) == ([0, 0], [1, 1])


def test_rounding_noise_does_not_become_a_feature():
    lines = [
        [
            repr((0.3, 0.1 + 0.2)[n % 2]),
            repr(1e20 + 2**14 * (n % 2)),
            str(1_700_000_000 + n),
            f"{n}e-20",
            "ab"[n % 2],
        ]
        for n in range(40)
    ]
    assert load_csv(text_of(lines), keep=["3"]).train.x.std(0) == pytest.approx([0, 0, 1, 1], abs=1e-5)
    np.savez("single.npz", x=np.float32([[1], [1 + 2**-23]] * 20), y=[0, 1] * 20)
    assert load_data("npz", path="single.npz").train.x.std() < 1e-6


def test_a_table_of_texts_without_a_header_keeps_its_first_row():
    lines = [[line[2], line[3].replace("cat", "+").replace("dog", "-")] for line in LINES]
    data = load_csv(text_of(lines[1:]), missing="drop")
    assert data.fingerprint == load_csv(text_of(lines)).fingerprint and data.classes == ["+", "-"]


def test_without_a_header_an_empty_first_cell_is_a_missing_value_and_no_index():
    lines = [[f"{R.random():.3f}", f"{R.random():.3f}", str(row % 2)] for row in range(60)]
    with_gap = text_of([["", *lines[0][1:]], *lines[1:]])
    with pytest.raises(InputError, match="row 1, column 1: the cell is empty"):
        load_csv(with_gap)
    assert load_csv(with_gap, missing="drop").fingerprint == load_csv(text_of(lines[1:])).fingerprint


def test_without_a_header_an_empty_column_keeps_its_number():
    Path("gap.csv").write_text(
        "".join(f"{R.random():.3f},,{row % 2},{R.random():.3f}\n" for row in range(60))
    )
    assert len(load_data("csv", path="gap.csv", target="3").classes) == 2
    assert not load_data("csv", path="gap.csv", target="3", strict=False).classes  # as older runs read it
