"""A text as tokens, and its split."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data.dataset import Dataset, Split

_PIECE = 2**20  # characters converted at a time, which keeps a large text at a few bytes for each


@dataclass
class Corpus(Dataset):
    """In each split `x` holds tokens, and `y` the token after each. `classes` is the vocabulary.

    An example is a window of `shape[0]` tokens. Since a split's last token is only in `y`, none leaves it.
    """

    @property
    def bytes(self) -> int:
        return sum(each.x.nbytes for each in self.splits.values())  # `y` is the same memory

    def describe(self) -> str:
        train, val, test = (len(each.x) + 1 if each else 0 for each in (self.train, self.val, self.test))
        sizes = f"{train + val + test:,} characters ({train:,} train, {val:,} validation, {test:,} test)"
        return f"{sizes}, {self.outputs:,} different ones"


def _code_points(text: str) -> Iterator[tuple[slice, np.ndarray]]:
    """Each piece's place in the text, and its characters as numbers."""
    for start in range(0, len(text), _PIECE):
        piece = slice(start, start + _PIECE)
        yield piece, np.frombuffer(text[piece].encode("utf-32-le", "surrogatepass"), "<u4")


def _tokenize(source: str, text: str) -> tuple[np.ndarray, list[str]]:
    """Each character's place in the sorted vocabulary, and the vocabulary."""
    is_used = np.zeros(sys.maxunicode + 1, bool)
    for _, points in _code_points(text):
        is_used[points] = True
    used = np.flatnonzero(is_used)
    if not 2 <= len(used) <= limits.VOCABULARY:
        raise InputError(
            f"{source}: a text needs from 2 to {limits.VOCABULARY:,} different characters, and this one has "
            f"{len(used):,}."
        )
    token_of = np.zeros(len(is_used), np.min_scalar_type(len(used) - 1))
    token_of[used] = np.arange(len(used))
    tokens = np.empty(len(text), token_of.dtype)
    for piece, points in _code_points(text):
        tokens[piece] = token_of[points]
    return tokens, [chr(point) for point in used]


def corpus_of(source: str, text: str, context: int, val_fraction: float, test_fraction: float) -> Corpus:
    """The test split ends the text, and the validation split ends the rest. `source` is for messages."""
    tokens, vocabulary = _tokenize(source, text)
    test_start = int(len(tokens) * (1 - test_fraction))
    val_start = int(test_start * (1 - val_fraction))
    parts = {"training": tokens[:val_start]}
    if val_fraction:
        parts["validation"] = tokens[val_start:test_start]
    if test_fraction:
        parts["test"] = tokens[test_start:]
    for name, part in parts.items():
        if len(part) <= context:
            raise InputError(
                f"{source}: of its {len(tokens):,} characters, the {name} split has {len(part):,}, and "
                f"data.context={context} needs {context + 1:,}. Use a longer text or a shorter context, or "
                "change data.val_fraction or data.test_fraction."
            )
    splits = {name: Split(part[:-1], part[1:]) for name, part in parts.items()}
    # Stored plans hold the fingerprint, so it must not change.
    digest = hashlib.sha256(repr((vocabulary, context, val_start, test_start)).encode())
    digest.update(tokens.data)
    return Corpus(
        train=splits["training"],
        val=splits.get("validation"),
        test=splits.get("test"),
        classes=vocabulary,
        shape=(context,),
        fingerprint=digest.hexdigest(),
        encoding={"vocabulary": vocabulary},
    )
