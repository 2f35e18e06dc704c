"""Texts: the user's own, Shakespeare's, and a generated one."""

import string
from pathlib import Path
from typing import Annotated

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data.corpus import Corpus, corpus_of
from optrun._data.decoding import read_text
from optrun._data.download import downloaded
from optrun._schema.options import Fraction, Seed, integer

Context = Annotated[int, integer(1, limits.CONTEXT)]
_BYTES_IN_MEMORY = 9  # for each byte of a file, at most: one emoji makes Python take four for every character
SHAKESPEARE = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/370cbcd448eb7daf32f21a6be560b70e0b33c4e3/data/"
    "tinyshakespeare/",
    {"input.txt": "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
)
_WORDS, _SUCCESSORS, _FRESH_SHARE = 2000, 4, 0.25
_SHORTEST_WORD, _LONGEST_WORD = 2, 8
_PASSAGE_WORDS = 10_000  # drawn at a time, so that a longer text starts as a shorter one does


def text(
    path: str,
    context: Context = 32,
    val_fraction: Fraction = 0.1,
    test_fraction: Fraction = 0.1,
    encoding: str | None = None,
    strict: bool = True,
) -> Corpus:
    """The characters of a file. Its end is for testing, and the end of the rest for validation."""
    content = read_text("data.path", Path(path), encoding, _BYTES_IN_MEMORY, may_guess=not strict)
    if not content:
        raise InputError(f"data.path={path}: the file is empty.")
    content = content.replace("\r\n", "\n")
    content = content.replace("\r", "\n")
    return corpus_of(f"data.path={path}", content, context, val_fraction, test_fraction)


def shakespeare(
    path: str | None = None,
    context: Context = 32,
    val_fraction: Fraction = 0.1,
    test_fraction: Fraction = 0.1,
    encoding: str | None = None,
    strict: bool = True,
) -> Corpus:
    """As data=text. Downloaded on first use, unless `path` names a copy."""
    if path:
        return text(path, context, val_fraction, test_fraction, encoding, strict)
    otherwise = "Get that file on another machine, and name it with data.path=FILE."
    with downloaded("shakespeare", *SHAKESPEARE, otherwise) as folder:
        content = read_text("data.path", folder / "input.txt", encoding, _BYTES_IN_MEMORY, may_guess=False)
    return corpus_of("data=shakespeare", content, context, val_fraction, test_fraction)


def language(
    characters: Annotated[int, integer(1000, 10**8)] = 2_000_000,
    context: Context = 32,
    val_fraction: Fraction = 0.1,
    test_fraction: Fraction = 0.1,
    seed: Seed = 0,
) -> Corpus:
    """2000 random words, spelt in letters. Letters and words have Zipf's frequencies.

    A word is followed by one of its own four successors or, a quarter of the time, by a fresh draw.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(_SHORTEST_WORD, _LONGEST_WORD + 1, _WORDS)
    spellings = _zipf(rng, len(string.ascii_lowercase), (_WORDS, _LONGEST_WORD))
    words = [
        "".join(string.ascii_lowercase[letter] for letter in letters[:length]) + " "
        for letters, length in zip(spellings, lengths, strict=True)
    ]
    successors = _zipf(rng, _WORDS, (_WORDS, _SUCCESSORS)).tolist()
    passages, written, word = [], 0, 0
    while written < characters:
        passage = []
        are_fresh = (rng.random(_PASSAGE_WORDS) < _FRESH_SHARE).tolist()
        fresh_words = _zipf(rng, _WORDS, (_PASSAGE_WORDS,)).tolist()
        places = rng.integers(_SUCCESSORS, size=_PASSAGE_WORDS).tolist()
        for is_fresh, fresh_word, place in zip(are_fresh, fresh_words, places, strict=True):
            word = fresh_word if is_fresh else successors[word][place]
            passage.append(words[word])
        passages.append("".join(passage))
        written += len(passages[-1])
    return corpus_of("data=language", "".join(passages)[:characters], context, val_fraction, test_fraction)


def _zipf(rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Numbers below `count`, of which the nth is drawn 1/n times as often as the first."""
    weights = 1 / np.arange(1, count + 1)
    return rng.choice(count, shape, p=weights / weights.sum())
