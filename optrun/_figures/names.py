"""Messages about the names that a plot is given."""

from collections.abc import Sequence

from optrun._analysis.keys import short_key
from optrun._base.errors import InputError, listed, shorten, suggest


def choices(word: str, names: Sequence[str]) -> str:
    """All of them, after the nearest if one is near."""
    hint = suggest(word, names)
    return f"{hint} There are: {listed(names)}." if hint.endswith("?") else f"There are: {listed(names)}."


def key_named(word: str, keys: Sequence[str], role: str = "", others: Sequence[str] = ()) -> str:
    """A key may be named as tables name it, without its group. `others` are allowed beside the keys."""
    if word in (names := [*others, *keys]):
        return word
    if fitting := [key for key in keys if word == short_key(key, keys)]:
        return fitting[0]
    advice = choices(word, names) if names else "Nothing was."
    raise InputError(f"{role}{shorten(word)}: that key was not swept. {advice}")
