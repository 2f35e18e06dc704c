"""Keeps a missing label from becoming a class."""

from collections.abc import Collection, Sequence

import numpy as np

from optrun._data.tables import cells

# These often stand for a missing label, but may as well be a class. So no row is dropped for them unasked.
_DOUBTFUL_TEXTS = {"None", "NaT", "n.a.", "N.A.", "\\N", "-", "--", ".", "#VALUE!", "#DIV/0!", "#REF!"}
_UNLABELLED_NUMBERS = {"-1", "-9", "-99", "-100", "-999", "-9999"}


def doubtful_row(y: np.ndarray, classes: Sequence[str], kept: Collection[str]) -> int | None:
    """Return the first row whose class may stand for a missing label. The `kept` ones do not."""
    doubtful, settled = _doubtful(classes), set(map(cells.roughly, kept))
    numbers = [classes.index(label) for label in doubtful if cells.roughly(label) not in settled]
    rows = np.flatnonzero(np.isin(y, numbers))
    return int(rows[0]) if len(rows) else None


def _doubtful(classes: Sequence[str]) -> set[str]:
    found = {label for label in classes if cells.is_missing(label.strip(), among_numbers=False)}
    found |= _DOUBTFUL_TEXTS.intersection(classes)
    if "+" in classes:
        found.discard("-")
    # One negative number beside 0, 1, 2 marks unlabelled rows. Among -1, 0 and 1 it is a sign.
    marks = [label for label in classes if not label.isdecimal()]
    if len(marks) == 1 and len(classes) > 2 and set(classes) != {"-1", "0", "1"}:
        found |= _UNLABELLED_NUMBERS.intersection(marks)
    return found
