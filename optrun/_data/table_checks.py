"""Stops a run whose table may not mean what it would be read as. Each message names both ways to go on."""

import shlex
from collections.abc import Collection, Mapping

import numpy as np

from optrun._base.errors import InputError, listed
from optrun._data import identifiers
from optrun._data.labels import doubtful_row
from optrun._data.tables import cells
from optrun._data.tables.table import Table

_NAMED_COLUMNS = 5
_HYDRAS_WORDS = ("null", "nan", "inf", "true", "false")


def check_default_target(table: Table, column: int) -> None:
    """The last column is the target only by default, so it must look like one."""
    name, texts = table.names[column], table.columns[column]
    doubt = None if table.is_numeric(column) else identifiers.doubt_about_texts(texts)
    if identifiers.is_identifier(name, texts):
        doubt = "identifies the rows"
    if doubt:
        raise InputError(f"{table.path}: its last column, {name}, {doubt}. Name the target with data.target.")


def check_classes(table: Table, column: int, y: np.ndarray, classes: list[str], kept: list[str]) -> None:
    if (row := doubtful_row(y, classes, kept)) is None:
        return
    cell, dropping = table.columns[column][row], "data.missing=drop"
    if not cells.is_missing(cell, among_numbers=False):
        dropping += " " + _typed("data.missing_labels", [cell])
    raise InputError(
        f"{table.place(column, row)}: {cell!r} may mean that the label is missing. If so, leave out such "
        f"rows with {dropping}. If it is a class, set {_typed('data.keep_labels', [*kept, classes[y[row]]])}."
    )


def check_features(
    table: Table, features: Mapping[int, np.ndarray], trusted: Collection[int], is_sorted_by_class: bool
) -> None:
    doubts = {}
    for column, values in features.items():
        name = table.names[column]
        if column in trusted:
            continue
        if values.dtype == object:
            doubts[name] = identifiers.doubt_about_texts(values.tolist())
        elif len(features) > 1:  # a lone number is the x of a curve, whatever it looks like
            doubts[name] = identifiers.doubt_about_numbers(name, values, is_sorted_by_class)
    if names := [name for name, doubt in doubts.items() if doubt]:
        reasons = listed((f"column {name} {doubts[name]}" for name in names), _NAMED_COLUMNS)
        raise InputError(
            f"{table.path}: {reasons}. Such a column says little about new rows, or gives the target away. "
            f"Leave it out with {_typed('data.drop', names[:_NAMED_COLUMNS])}, or, if it is a real feature, "
            "name it in data.keep."
        )


def _typed(key: str, texts: list[str]) -> str:
    """Spell an override as it is typed in a shell."""
    if all(text.isascii() and text.isalnum() and text.lower() not in _HYDRAS_WORDS for text in texts):
        return f"{key}=[{','.join(texts)}]"
    quoted = ",".join('"' + text.replace('"', '\\"') + '"' for text in texts)
    return shlex.quote(f"{key}=[{quoted}]")
