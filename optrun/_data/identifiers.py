"""Finds the columns that name, count or date the rows.

They say nothing about a new example, and in a sorted file they give the target away.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from optrun._data.tables import cells

FEWEST_ROWS = 8  # in fewer, any column may rise or differ throughout by chance
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "rowid"}
_DATE_WORDS = {"date", "datetime", "timestamp"}
_LOST_INDEX = re.compile(r"Unnamed: \d+")  # as pandas names an index that it read as a column
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_MOSTLY_DISTINCT = 0.9  # an identifier may repeat, where a row was entered twice
_UNLIKELY_COLLISIONS = 10  # pairs that chance would make equal. Then none is, once in 20,000 columns
_SORTED_CHANGES = 0.25  # of those between neighbouring labels in a shuffled file


def _last_word(name: str) -> str:
    """Return `id` for PassengerId, user_id and `Customer ID`, but not for `grid`."""
    return "".join(_WORD.findall(name)[-1:]).lower()


def is_identifier(name: str, column: Sequence[str]) -> bool:
    """Tell whether both its name and its cells say that a column identifies the rows."""
    if _last_word(name) not in _IDENTIFIER_WORDS and not _LOST_INDEX.fullmatch(name):
        return False
    has_fractions = any(re.fullmatch(r"\d*[.,]\d*[1-9]\d*", cell) for cell in column)
    return len(set(column)) > _MOSTLY_DISTINCT * len(column) and not has_fractions


def doubt_about_texts(texts: Sequence[str]) -> str | None:
    """Return why these texts may be no categories, or None."""
    counts = Counter(text for text in texts if not cells.is_missing(text))
    if 2 * sum(count for text, count in counts.items() if cells.looks_like_date(text)) > counts.total():
        return "holds dates or times"
    # The share of texts that occur once estimates the share of new rows with a text that training never saw.
    if len(texts) >= FEWEST_ROWS and 2 * sum(count == 1 for count in counts.values()) > len(texts):
        return "differs in most rows"
    return None


def doubt_about_numbers(name: str, values: np.ndarray, is_sorted_by_class: bool) -> str | None:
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


def counting_columns(x: np.ndarray) -> np.ndarray:
    """Return the indices of an array's columns that are 0, 1, 2, ... from any start."""
    return np.flatnonzero((np.diff(x, axis=0) == 1).all(0) & (len(x) >= FEWEST_ROWS))
