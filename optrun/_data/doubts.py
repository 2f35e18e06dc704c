"""Stops a run whose file may not mean what it would be read as. Each message names the ways to go on.

Columns that name, count or date the rows say nothing about a new example, and in a sorted file they give the
target away. A mark for a missing label would become a class.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from optrun._base.errors import InputError, listed
from optrun._base.text import shell_word
from optrun._data.tables import DataTable, cells

NAMED_COLUMNS = 5  # the most that one message lists
FEWEST_ROWS = 8  # in fewer, any column may rise or differ throughout by chance
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "rowid"}
_DATE_WORDS = {"date", "datetime", "timestamp"}
_LOST_INDEX = re.compile(r"Unnamed: \d+")  # as pandas names an index that it read as a column
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_MOSTLY_DISTINCT = 0.9  # an identifier may repeat, where a row was entered twice
_UNLIKELY_COLLISIONS = 10  # if chance should make this many pairs equal, it makes none once in 20,000 times
_SORTED_CHANGES = 0.25  # a sorted file's label changes under this share as often as a shuffled one's
# These often stand for a missing label, but may as well be a class. So no row is dropped for them unasked.
_DOUBTFUL_TEXTS = {"None", "NaT", "n.a.", "N.A.", "\\N", "-", "--", ".", "#VALUE!", "#DIV/0!", "#REF!"}
_UNLABELLED_NUMBERS = {"-1", "-9", "-99", "-100", "-999", "-9999"}
_HYDRAS_WORDS = ("null", "nan", "inf", "true", "false")


def _last_word(name: str) -> str:
    """Return `id` for PassengerId, user_id and `Customer ID`, but not for `grid`."""
    words = _WORD.findall(name)
    return words[-1].lower() if words else ""


def is_identifier(name: str, column: Sequence[str]) -> bool:
    """Tell whether both its name and its cells say that a column identifies the rows."""
    if _last_word(name) not in _IDENTIFIER_WORDS and not _LOST_INDEX.fullmatch(name):
        return False
    has_fractions = any(re.fullmatch(r"\d*[.,]\d*[1-9]\d*", cell) for cell in column)
    return len(set(column)) > _MOSTLY_DISTINCT * len(column) and not has_fractions


def _doubt_about_texts(texts: Sequence[str]) -> str | None:
    """Return why these texts may be no categories, or None."""
    counts = Counter(text for text in texts if not cells.is_missing(text))
    if 2 * sum(count for text, count in counts.items() if cells.looks_like_date(text)) > counts.total():
        return "holds dates or times"
    # The share of texts that occur once estimates the share of new rows with a text that training never saw.
    if len(texts) >= FEWEST_ROWS and 2 * sum(count == 1 for count in counts.values()) > len(texts):
        return "differs in most rows"
    return None


def _doubt_about_numbers(name: str, values: np.ndarray, is_sorted_by_class: bool) -> str | None:
    """Return why these numbers may be no feature, or None."""
    if _last_word(name) in _DATE_WORDS:
        return "holds dates or times"
    if len(values) < FEWEST_ROWS:
        return None
    distinct, steps = np.unique(values), np.diff(values)
    if (distinct == distinct.round()).all():
        if all(cells.is_compact_date(f"{value:.0f}") for value in distinct):
            return "holds dates or times"
        is_evenly_spaced = steps[0] != 0 and (steps == steps[0]).all()
        expected_collisions = len(values) ** 2 / (2 * (np.ptp(distinct) + 1))
        if is_evenly_spaced or (len(distinct) == len(values) and expected_collisions >= _UNLIKELY_COLLISIONS):
            return "counts the rows"
    is_monotonic = (steps >= 0).all() or (steps <= 0).all()
    if is_sorted_by_class and is_monotonic and 2 * len(distinct) > len(values):
        return "follows the order of the rows, which are sorted by class"
    return None


def is_sorted(labels: np.ndarray) -> bool:
    """Tell whether equal class numbers lie in long runs."""
    shares = np.bincount(labels) / len(labels)
    changes_if_shuffled = len(labels) * (1 - np.square(shares).sum())
    return np.count_nonzero(np.diff(labels)) < _SORTED_CHANGES * changes_if_shuffled


def first_doubtful_row(y: np.ndarray, classes: Sequence[str], kept: Collection[str]) -> int | None:
    """Return the first row whose class may stand for a missing label. The `kept` ones are real classes."""
    settled = set(map(cells.loose_form, kept))
    doubtful = [label for label in _doubtful_labels(classes) if cells.loose_form(label) not in settled]
    rows = np.flatnonzero(np.isin(y, [classes.index(label) for label in doubtful]))
    return int(rows[0]) if len(rows) else None


def _doubtful_labels(classes: Sequence[str]) -> set[str]:
    found = {label for label in classes if cells.is_missing(label.strip(), among_numbers=False)}
    found |= _DOUBTFUL_TEXTS.intersection(classes)
    if "+" in classes:
        found.discard("-")
    # One negative number beside 0, 1, 2 marks unlabelled rows. Among -1, 0 and 1 it is a sign.
    marks = [label for label in classes if not label.isdecimal()]
    if len(marks) == 1 and len(classes) > 2 and set(classes) != {"-1", "0", "1"}:
        found |= _UNLABELLED_NUMBERS.intersection(marks)
    return found


def check_default_target(table: DataTable, column: int) -> None:
    """Refuse a last column that does not look like a target, since the user did not name it as one."""
    name, texts = table.names[column], table.columns[column]
    doubt = None if table.is_numeric(column) else _doubt_about_texts(texts)
    if is_identifier(name, texts):
        doubt = "identifies the rows"
    if doubt:
        raise InputError(f"{table.path}: its last column, {name}, {doubt}. Name the target with data.target.")


def check_classes(table: DataTable, column: int, y: np.ndarray, classes: list[str], kept: list[str]) -> None:
    if (row := first_doubtful_row(y, classes, kept)) is None:
        return
    cell, dropping = table.columns[column][row], "data.missing=drop"
    if not cells.is_missing(cell, among_numbers=False):
        dropping += " " + _as_override("data.missing_labels", [cell])
    keeping = _as_override("data.keep_labels", [*kept, classes[y[row]]])
    raise InputError(
        f"{table.place(column, row)}: {cell!r} may mean that the label is missing. If so, leave out such "
        f"rows with {dropping}. If it is a class, set {keeping}."
    )


def check_features(
    table: DataTable, features: Mapping[int, np.ndarray], trusted: Collection[int], is_sorted_by_class: bool
) -> None:
    doubts = {}
    for column, values in features.items():
        name = table.names[column]
        if column in trusted:
            continue
        if values.dtype == object:
            doubts[name] = _doubt_about_texts(values.tolist())
        elif len(features) > 1:  # a lone number is the x of a curve, whatever it looks like
            doubts[name] = _doubt_about_numbers(name, values, is_sorted_by_class)
    if names := [name for name, doubt in doubts.items() if doubt]:
        reasons = listed((f"column {name} {doubts[name]}" for name in names), NAMED_COLUMNS)
        dropping = _as_override("data.drop", names[:NAMED_COLUMNS])
        raise InputError(
            f"{table.path}: {reasons}. Such a column says little about new rows, or gives the target away. "
            f"Leave it out with {dropping}, or, if it is a real feature, name it in data.keep."
        )


def _as_override(key: str, texts: list[str]) -> str:
    """Spell an override as it is typed in a shell."""
    if all(text.isascii() and text.isalnum() and text.lower() not in _HYDRAS_WORDS for text in texts):
        return f"{key}=[{','.join(texts)}]"
    quoted = ",".join('"' + text.replace('"', '\\"') + '"' for text in texts)
    return shell_word(f"{key}=[{quoted}]")
