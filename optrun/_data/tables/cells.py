"""Tells what a cell's text stands for: a number, a date or a missing value. The text is never changed."""

import re
from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# By the decimal mark. These give Python's minus sign and decimal point, and delete what parts thousands.
_TO_PYTHON = {".": str.maketrans("−", "-", ", '’"), ",": str.maketrans("−,", "-.", ". '’")}
# Some keyboards type wide digits, and spreadsheets part thousands by special spaces.
_TO_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_TO_NARROW |= {ord(space): ord(" ") for space in "\u00a0\u2007\u2009\u202f\u3000"}
# Amounts such as $12, (3.5) or 40% are not read, but they must not pass for categories either.
_DECORATION = " $€£¥￡￥%()'-"
_MISSING_NUMBER = {"-", "."}  # among texts these may be labels, as + and - are
_MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}
_MONTH_NAMES = "january february march april may june july august september sept october november december"
_MONTH = rf"(?:{'|'.join(f'{name}|{name[:3]}' for name in _MONTH_NAMES.split())})\.?"
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:1[5-9]|20)\d\d"
_CLOCK = r"[0-2]?\d:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)? ?(?:[ap]m)?"
_DAYS = (
    rf"{_YEAR}[-/.](?:0?[1-9]|1[0-2])(?:[-/.]{_DAY})?",  # 2024-01-31, 2024-01
    rf"{_DAY}([-/]){_DAY}\1\d\d|{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}|\d\d\.\d\d\.\d\d",  # 1/31/24, 31.1.2024
    rf"(?:{_DAY}\.?[- ]?)?{_MONTH}[- ,]*(?:{_YEAR}|\d\d)",  # 31-Jan-24, January 2024
    rf"{_MONTH} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",  # Jan 31, 2024
    rf"{_YEAR}年\d\d?月(?:{_DAY}日)?",
)
_DATE = re.compile(rf"(?:[a-z]{{3,9}},? )?(?:{'|'.join(_DAYS)})(?:[T ,]+{_CLOCK}.*)?|{_CLOCK}", re.IGNORECASE)
_COMPACT_DATE = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")


def _narrow(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_TO_NARROW)


def is_missing(cell: str, among_numbers: bool = True) -> bool:
    text = _narrow(cell).lower()
    return text in _MISSING or (among_numbers and text in _MISSING_NUMBER)


def decimal_marks(cell: str) -> list[str]:
    """Return the decimal marks with which the cell is a plain number: none, one or both."""
    return [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(_narrow(cell))]


def to_number(cell: str, decimal_mark: str) -> float | None:
    text = _narrow(cell)
    return float(text.translate(_TO_PYTHON[decimal_mark])) if _NUMBERS[decimal_mark].fullmatch(text) else None


def looks_numeric(cell: str) -> bool:
    bare = _narrow(cell).strip(_DECORATION)
    return any(pattern.fullmatch(bare) for pattern in _NUMBERS.values())


def is_mostly_numeric(cells: Sequence[str]) -> bool:
    filled = {cell: count for cell, count in Counter(cells).items() if not is_missing(cell)}
    return 2 * sum(count for cell, count in filled.items() if looks_numeric(cell)) > sum(filled.values())


def looks_like_date(cell: str) -> bool:
    """Tell whether it is a date or a time of day. It is not parsed, so 01/02/2024 may be either day."""
    return bool(_DATE.fullmatch(_narrow(cell)))


def is_compact_date(cell: str) -> bool:
    """Tell whether it is a date written as one number, such as 20240131."""
    return bool(_COMPACT_DATE.fullmatch(cell))


def visible_form(text: str) -> str:
    """Return a form that is equal for texts that look the same. macOS, for one, stores accents apart."""
    return normalize("NFC", _narrow(text))


def loose_form(text: str) -> str:
    """Return a form that is equal for texts that may mean the same, such as `Cat` and `cat`."""
    return normalize("NFKC", text).strip().casefold()
