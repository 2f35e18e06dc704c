"""Texts as tokens: the user's own, Shakespeare's, and a generated one."""

import hashlib
import string
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data.dataset import Corpus, Split
from optrun._data.files import downloaded, read_text
from optrun._data.token_files import holds_tokens
from optrun._schema.options import Fraction, Seed, integer

Context = Annotated[int, integer(1, limits.CONTEXT)]
_BYTES_IN_MEMORY = 9  # for each byte of a file, at most: one emoji makes Python take four for every character
_PIECE = 2**20  # characters converted at a time, which keeps a large text at a few bytes for each
_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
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
    if holds_tokens(Path(path)):
        raise InputError(f"data.path={path}: it holds token ids, not text. Use data=tokens.")
    content = read_text("data.path", Path(path), encoding, _BYTES_IN_MEMORY, may_guess=not strict)
    if not content:
        raise InputError(f"data.path={path}: the file is empty.")
    content = content.replace("\r\n", "\n")
    content = content.replace("\r", "\n")
    return _corpus_of(f"data.path={path}", content, context, val_fraction, test_fraction)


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
    advice = "Get that file on another machine, and name it with data.path=FILE."
    with downloaded("shakespeare", *SHAKESPEARE, advice) as folder:
        content = read_text("data.path", folder / "input.txt", encoding, _BYTES_IN_MEMORY, may_guess=False)
    return _corpus_of("data=shakespeare", content, context, val_fraction, test_fraction)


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
        picks = rng.integers(_SUCCESSORS, size=_PASSAGE_WORDS).tolist()
        for is_fresh, fresh_word, pick in zip(are_fresh, fresh_words, picks, strict=True):
            word = fresh_word if is_fresh else successors[word][pick]
            passage.append(words[word])
        passages.append("".join(passage))
        written += len(passages[-1])
    return _corpus_of("data=language", "".join(passages)[:characters], context, val_fraction, test_fraction)


def _zipf(rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draw numbers below `count`, the nth of them 1/n times as often as the first."""
    weights = 1 / np.arange(1, count + 1)
    return rng.choice(count, shape, p=weights / weights.sum())


def in_order(tokens: Any, val_fraction: float, test_fraction: float) -> dict[str, Any]:
    """Cut a sequence into its training, validation and test parts."""
    test_start = int(len(tokens) * (1 - test_fraction))
    val_start = int(test_start * (1 - val_fraction))
    parts = {"train": tokens[:val_start]}
    if val_fraction:
        parts["val"] = tokens[val_start:test_start]
    if test_fraction:
        parts["test"] = tokens[test_start:]
    return parts


def splits_of(source: str, parts: Mapping[str, Any], context: int, unit: str) -> dict[str, Split]:
    """Pair each token with the next. `source` names the parts in messages, and `unit` their tokens."""
    total = sum(map(len, parts.values()))
    for name, part in parts.items():
        if len(part) <= context:
            raise InputError(
                f"{source}: of its {total:,} {unit}, the {_SPLIT_NAMES[name]} split has "
                f"{len(part):,}, and data.context={context} needs {context + 1:,}. Use a longer text or a "
                "shorter context, or change data.val_fraction or data.test_fraction."
            )
    return {name: Split(part[:-1], part[1:]) for name, part in parts.items()}


def _corpus_of(source: str, text: str, context: int, val_fraction: float, test_fraction: float) -> Corpus:
    tokens, vocabulary = _tokenize(source, text)
    parts = in_order(tokens, val_fraction, test_fraction)
    splits = splits_of(source, parts, context, "characters")
    # Stored runs resume by the fingerprint, so it must not change.
    val_start, test_start = len(parts["train"]), len(tokens) - len(parts.get("test", ()))
    digest = hashlib.sha256(repr((vocabulary, context, val_start, test_start)).encode())
    digest.update(tokens.data)
    return Corpus(
        train=splits["train"],
        val=splits.get("val"),
        test=splits.get("test"),
        classes=vocabulary,
        shape=(context,),
        fingerprint=digest.hexdigest(),
        encoding={"vocabulary": vocabulary},
    )


def _tokenize(source: str, text: str) -> tuple[np.ndarray, list[str]]:
    """Return each character's index in the sorted vocabulary, and the vocabulary."""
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


def _code_points(text: str) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the text in pieces: where each lies, and its characters as numbers."""
    for start in range(0, len(text), _PIECE):
        piece = slice(start, start + _PIECE)
        yield piece, np.frombuffer(text[piece].encode("utf-32-le", "surrogatepass"), "<u4")
