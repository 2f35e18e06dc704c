"""The user's own table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError, listed
from optrun._data import identifiers, table_checks
from optrun._data.dataset import Examples, OwnFile, Split, hold_out
from optrun._data.tables import cells, read_table
from optrun._data.tables.table import DROP_HINT, Table
from optrun._data.targets import Task, encode_target, finite, sorted_texts
from optrun._schema.options import OpenFraction, Seed, Texts

_DECIMAL_MARKS = {"point": ".", "comma": ",", None: None}
_NAMED_COLUMNS = 5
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
    table = read_table("data.path", Path(path), header, mark, encoding, may_guess=not strict)
    predicted, features = _columns_in_use(table, target, drop)
    as_text = {table.find("data.categorical", name) for name in categorical}
    trusted = as_text | {table.find("data.keep", name) for name in keep} if strict else {*features, predicted}
    features, notes = _without_identifiers(table, features, trusted)
    if missing == "drop":
        lacking = {column: table.missing_rows(column) for column in sorted([*features, predicted])}
        lacking[predicted] -= _rows_with(table, predicted, keep_labels)
        lacking[predicted] |= _rows_with(table, predicted, missing_labels)
        table, note = _drop_missing(table, lacking)
        notes.append(note)
    labels = table.columns[predicted]
    if unlabelled := _rows_with(table, predicted, ["", *missing_labels]):
        problem = "missing" if labels[min(unlabelled)] else "empty"
        raise InputError(f"{table.place(predicted, min(unlabelled))}: the target is {problem}. {DROP_HINT}")
    if target is None and predicted not in trusted:
        table_checks.check_default_target(table, predicted)

    def values(column: int) -> np.ndarray:
        if column not in as_text and table.is_numeric(column):
            return finite(table.numbers(column), f"{path}, column {table.names[column]}")
        if column not in as_text:
            table.check_spellings(column)
        return np.array(table.texts(column), dtype=object)

    y, classes = encode_target(values(predicted), task, standardize_target)
    if strict and classes:
        table_checks.check_classes(table, predicted, y, classes, keep_labels)
    columns = {column: values(column) for column in features}
    is_sorted_by_class = bool(classes) and identifiers.is_sorted(y)
    table_checks.check_features(table, columns, trusted, is_sorted_by_class)
    x, names = _encode_features(table, columns)
    train, test = hold_out(Split(x, y), "data.test_fraction", test_fraction, [seed, 1])
    first_rows = np.unique(y, return_index=True)[1] if classes else ()
    return Examples(
        train,
        test,
        classes and [normalize("NFKC", each) for each in classes],  # for the fingerprint
        features=names,
        own_file=OwnFile(standardize, standardize_target, [labels[row] for row in first_rows], notes),
    )


def _columns_in_use(table: Table, target: str | None, drop: list[str]) -> tuple[int, list[int]]:
    dropped = {table.find("data.drop", name) for name in drop}
    kept = [column for column in range(len(table.names)) if column not in dropped]
    if len(kept) < 2:
        raise InputError(
            f"data.path={table.path}: expected a target and at least one feature, in separate columns."
        )
    predicted = kept[-1] if target is None else table.find("data.target", target)
    # A first column without a name is the index that pandas and R write.
    features = [column for column in kept if column != predicted and (column or table.names[0])]
    if not features:
        raise InputError(f"data.path={table.path}: it has no feature beside the target.")
    return predicted, features


def _without_identifiers(table: Table, features: list[int], trusted: set[int]) -> tuple[list[int], list[str]]:
    """Return the features that remain, and a note on the others."""
    kept = [
        column
        for column in features
        if column in trusted or not identifiers.is_identifier(table.names[column], table.columns[column])
    ]
    names = listed((table.names[column] for column in features if column not in kept), _NAMED_COLUMNS)
    if not kept:
        raise InputError(
            f"data.path={table.path}: it has no feature beside the identifier {names}. "
            "To train on that, name it in data.keep."
        )
    return kept, [f"left out as an identifier: {names}"] if names else []


def _rows_with(table: Table, column: int, labels: list[str]) -> set[int]:
    wanted = set(map(cells.roughly, labels))
    spellings = {cell for cell in set(table.columns[column]) if cells.roughly(cell) in wanted}
    return {row for row, cell in enumerate(table.columns[column]) if cell in spellings}


def _drop_missing(table: Table, lacking: Mapping[int, set[int]]) -> tuple[Table, str]:
    whole, counts = table.without(lacking)
    where = ", ".join(f"{count:,} in {name}" for name, count in counts.most_common(_NAMED_COLUMNS))
    if not whole.rows:
        raise InputError(
            f"data.missing=drop: every row has a missing cell ({where}). Leave out columns with data.drop."
        )
    left_out = len(table.rows) - len(whole.rows)
    if not left_out:
        return whole, "no row has a missing cell"
    return whole, f"{left_out:,} {'row' if left_out == 1 else 'rows'} dropped for missing cells ({where})"


def _encode_features(table: Table, features: dict[int, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    levels = {column: sorted_texts(values) for column, values in features.items() if values.dtype == object}
    for column, (found, _) in levels.items():
        if len(found) > limits.CATEGORIES:
            raise InputError(
                f"{table.path}, column {table.names[column]}: it holds {len(found):,} different texts, and "
                f"the limit is {limits.CATEGORIES:,}. If it names the rows, leave it out with data.drop."
            )
    width = len(features) + sum(len(found) for found, _ in levels.values())
    limits.check_memory(str(table.path), len(table.rows) * width * _BYTES_WHILE_LOADING)
    blocks, names = [], []
    for column, values in features.items():
        if column in levels:
            found, numbers = levels[column]
            blocks.append(np.eye(len(found))[numbers])
            names += [f"{table.names[column]}={level}" for level in found]
        else:
            blocks.append(values[:, None])
            names.append(table.names[column])
    return np.hstack(blocks), names
