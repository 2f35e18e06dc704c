"""The error for bad input, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

from optrun._base.text import show


class InputError(ValueError):
    """Something the user can correct. The command line prints it without a traceback and exits 2."""


class Misfit(InputError):
    """A model and its data do not go together."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence with the choice nearest to `word`, or with the choices if none is near."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(str(word).lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]}?"
    names = list(by_lowercase.values())
    if not names:
        return "There is nothing to choose from."
    return f"Choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"


def listed(names: Iterable[str], most: int = 30) -> str:
    """Join the distinct names with commas. Those after the first `most` are only counted."""
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - most
    return ", ".join(distinct[:most]) + (f" and {more:,} more" if more > 0 else "")


def shorten(value: object) -> str:
    """Return a value as the command line spells it, cut to fit in a message."""
    text = show(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def first_line(error: BaseException) -> str:
    """Return an exception's type and the first line of its message."""
    return f"{type(error).__name__}: {error}".strip().split("\n")[0]
