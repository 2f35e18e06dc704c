"""Makes examples of the user's own table: chooses its columns and rows, and encodes them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError, listed
from optrun._data import doubts
from optrun._data.dataset import (
    Examples,
    OwnFile,
    Split,
    Task,
    check_finite,
    encode_categories,
    encode_target,
    hold_out,
)
from optrun._data.doubts import NAMED_COLUMNS
from optrun._data.tables import DROP_HINT, DataTable, cells, read_table
from optrun._schema.options import OpenFraction, Seed, Texts

_DECIMAL_MARKS = {"point": ".", "comma": ",", None: None}
_BYTES_WHILE_LOADING = 32  # for each value: it is copied several times, in float64


def csv(
    path: str,
    target: str | None = None,
    task: Task = "auto",
    categorical: Texts = (),
    drop: Texts = (),
    keep: Texts = (),
    header: bool | None = None,
    decimal: Literal["point", "comma"] | None = None,
    encoding: str | None = None,
    missing: Literal["error", "drop"] = "error",
    missing_labels: Texts = (),
    keep_labels: Texts = (),
    strict: bool = True,
    test_fraction: OpenFraction = 0.2,
    standardize: bool = True,
    standardize_target: bool = False,
    seed: Seed = 0,
) -> Examples:
    """`target` names the column to predict, by default the last. Text features are one-hot encoded."""
    mark = _DECIMAL_MARKS[decimal]
    table = read_table("data.path", Path(path), header, mark, encoding, strict)
    predicted, features = _columns_in_use(table, target, drop)
    as_text = {table.find("data.categorical", name) for name in categorical}
    trusted = {*features, predicted}
    if strict:
        trusted = as_text | {table.find("data.keep", name) for name in keep}
    features, notes = _drop_identifiers(table, features, trusted)
    if missing == "drop":
        lacking = {column: table.missing_rows(column) for column in sorted([*features, predicted])}
        lacking[predicted] -= _rows_with(table, predicted, keep_labels)
        lacking[predicted] |= _rows_with(table, predicted, missing_labels)
        table, note = _drop_missing(table, lacking)
        notes.append(note)
    labels = table.columns[predicted]
    if unlabelled := _rows_with(table, predicted, ["", *missing_labels]):
        row = min(unlabelled)
        fault = "missing" if labels[row] else "empty"
        raise InputError(f"{table.place(predicted, row)}: the target is {fault}. {DROP_HINT}")
    if target is None and predicted not in trusted:
        doubts.check_default_target(table, predicted)

    def values(column: int) -> np.ndarray:
        if column not in as_text and table.is_numeric(column):
            return check_finite(table.numbers(column), f"{path}, column {table.names[column]}")
        if column not in as_text:
            table.check_spellings(column)
        return np.array(table.texts(column), dtype=object)

    y, classes = encode_target(values(predicted), task, standardize_target)
    if strict and classes:
        doubts.check_classes(table, predicted, y, classes, keep_labels)
    columns = {column: values(column) for column in features}
    is_sorted_by_class = bool(classes) and doubts.is_sorted(y)
    doubts.check_features(table, columns, trusted, is_sorted_by_class)
    x, names = _encode_features(table, columns)
    train, test = hold_out(Split(x, y), "data.test_fraction", test_fraction, [seed, 1])
    first_rows = np.unique(y, return_index=True)[1] if classes else ()
    own_file = OwnFile(standardize, standardize_target, [labels[row] for row in first_rows], notes)
    classes = classes and [normalize("NFKC", label) for label in classes]  # for the fingerprint
    return Examples(train, test, classes, features=names, own_file=own_file)


def _columns_in_use(table: DataTable, target: str | None, drop: list[str]) -> tuple[int, list[int]]:
    """Return the index of the target's column, and those of the features."""
    dropped = {table.find("data.drop", name) for name in drop}
    kept = [column for column in range(len(table.names)) if column not in dropped]
    if len(kept) < 2:
        raise InputError(
            f"data.path={table.path}: expected a target and at least one feature, in separate columns."
        )
    predicted = kept[-1] if target is None else table.find("data.target", target)
    # A first column without a name is the index that pandas and R write.
    index = None if table.names[0] else 0
    features = [column for column in kept if column not in (predicted, index)]
    if not features:
        raise InputError(f"data.path={table.path}: it has no feature beside the target.")
    return predicted, features


def _drop_identifiers(
    table: DataTable, features: list[int], trusted: set[int]
) -> tuple[list[int], list[str]]:
    """Return the features that remain, and a note on the others."""
    kept = [
        column
        for column in features
        if column in trusted or not doubts.is_identifier(table.names[column], table.columns[column])
    ]
    names = listed((table.names[column] for column in features if column not in kept), NAMED_COLUMNS)
    if not kept:
        raise InputError(
            f"data.path={table.path}: it has no feature beside the identifier {names}. "
            "To train on that, name it in data.keep."
        )
    return kept, [f"left out as an identifier: {names}"] if names else []


def _rows_with(table: DataTable, column: int, labels: list[str]) -> set[int]:
    wanted = set(map(cells.loose_form, labels))
    spellings = {cell for cell in set(table.columns[column]) if cells.loose_form(cell) in wanted}
    return {row for row, cell in enumerate(table.columns[column]) if cell in spellings}


def _drop_missing(table: DataTable, lacking: Mapping[int, set[int]]) -> tuple[DataTable, str]:
    """Return the table without the rows that `lacking` gives for any column, and a note on them."""
    dropped = set[int]().union(*lacking.values())
    if not dropped:
        return table, "no row has a missing cell"
    counts = Counter({table.names[column]: len(rows) for column, rows in lacking.items() if rows})
    where = ", ".join(f"{count:,} in {name}" for name, count in counts.most_common(NAMED_COLUMNS))
    if len(dropped) == len(table.row_numbers):
        raise InputError(
            f"data.missing=drop: every row has a missing cell ({where}). Leave out columns with data.drop."
        )
    note = f"{len(dropped):,} {'row' if len(dropped) == 1 else 'rows'} dropped for missing cells ({where})"
    return table.without(dropped), note


def _encode_features(table: DataTable, features: dict[int, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """Return the features as one matrix, with texts one-hot encoded, and the name of each of its columns."""
    texts = {column: encode_categories(x) for column, x in features.items() if x.dtype == object}
    for column, (categories, _) in texts.items():
        if len(categories) > limits.CATEGORIES:
            raise InputError(
                f"{table.path}, column {table.names[column]}: it holds {len(categories):,} different texts, "
                f"and the limit is {limits.CATEGORIES:,}. If it names the rows, leave it out with data.drop."
            )
    width = len(features) + sum(len(categories) for categories, _ in texts.values())
    limits.check_memory(str(table.path), len(table.row_numbers) * width * _BYTES_WHILE_LOADING)
    blocks, names = [], []
    for column, values in features.items():
        if column in texts:
            categories, indices = texts[column]
            blocks.append(np.eye(len(categories))[indices])
            names += [f"{table.names[column]}={category}" for category in categories]
        else:
            blocks.append(values[:, None])
            names.append(table.names[column])
    return np.hstack(blocks), names
