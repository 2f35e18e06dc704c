"""`data=tokens`: the user's token ids, which are mapped into memory and never loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._base.files import files_named
from optrun._data import token_files
from optrun._data.dataset import Corpus
from optrun._data.texts import Context, in_order, splits_of
from optrun._data.token_files import Scan, TokenFile
from optrun._schema.options import Fraction, integer

_MOST_MAPPED = 128  # files at a time, since each takes a descriptor
_SAMPLED_RUNS, _RUN_LENGTH = 256, 4096  # of the targets that stand for a long split's


class _Shard(NamedTuple):
    file: TokenFile
    scan: Scan


@cache
def _check_unchanged(shard: _Shard) -> None:
    """A worker may start later than the command, or on another machine."""
    if token_files.located(shard.file.path) != shard.file or token_files.scanned(shard.file) != shard.scan:
        raise InputError(f"{shard.file.path} has changed since this run started, or differs on this machine.")


@lru_cache(_MOST_MAPPED)
def _mapped(shard: _Shard) -> np.ndarray:
    _check_unchanged(shard)
    path, dtype, offset, length = shard.file
    return np.memmap(path, dtype, "r", offset, (length,)).view(np.ndarray)


@dataclass(frozen=True)
class Tokens:
    """A stretch of files that lie end to end, which is indexed as an array is. It pickles without its ids."""

    shards: tuple[_Shard, ...]
    places: range

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: slice | np.ndarray) -> Any:
        if isinstance(index, slice):
            return replace(self, places=self.places[index])
        starts = np.cumsum([0, *(shard.file.length for shard in self.shards)])
        places, ids = index + self.places.start, np.empty(index.shape, np.int64)
        numbers = np.searchsorted(starts, places, "right") - 1
        for number in np.unique(numbers):
            is_within = numbers == number
            ids[is_within] = _mapped(self.shards[number])[places[is_within] - starts[number]]
        return ids


@dataclass
class TokenCorpus(Corpus):
    """Its splits hold `Tokens` in place of arrays."""

    unit: ClassVar[str] = "tokens"

    @property
    def bytes(self) -> int:
        return 0  # the system's cache of the files serves all processes, and yields to them

    def targets(self, split: str) -> np.ndarray:
        """Of a long split, return evenly spaced runs, since reading all would take minutes."""
        y = self.splits[split].y
        if len(y) <= _SAMPLED_RUNS * _RUN_LENGTH:
            return y[np.arange(len(y))]
        starts = np.arange(_SAMPLED_RUNS) * (len(y) // _SAMPLED_RUNS)
        return y[(starts[:, None] + np.arange(_RUN_LENGTH)).ravel()]

    def _about_vocabulary(self) -> str:
        return f"a vocabulary of {self.outputs:,}"


def tokens(
    path: str,
    val_path: str | None = None,
    vocabulary: Annotated[int, integer(2, limits.TOKEN_IDS)] | None = None,
    context: Context = 32,
    val_fraction: Fraction = 0.1,
    test_fraction: Fraction = 0.1,
) -> TokenCorpus:
    """The ids in a file, or in those of a glob, in the order of their names. They are split as a text is."""
    shards = _shards_in("data.path", path, vocabulary)
    val_shards = _shards_in("data.val_path", val_path, vocabulary) if val_path else ()
    _check_apart(shards, val_shards)
    ids = _joined(shards)
    parts = in_order(ids, 0 if val_path else val_fraction, test_fraction)
    splits = splits_of(f"data.path={path}", parts, context, "tokens")
    if val_path:
        splits |= splits_of(f"data.val_path={val_path}", {"val": _joined(val_shards)}, context, "tokens")
    vocabulary = vocabulary or 1 + max(shard.scan.highest for shard in (*shards, *val_shards))
    if vocabulary < 2:
        raise InputError(f"data.path={path}: every id in it is 0.")
    digests = [[shard.scan.digest for shard in group] for group in (shards, val_shards)]
    lengths = {name: len(split.y) for name, split in splits.items()}
    return TokenCorpus(
        train=splits["train"],
        val=splits.get("val"),
        test=splits.get("test"),
        classes=range(vocabulary),
        shape=(context,),
        # Stored runs resume by the fingerprint, so it must not change.
        fingerprint=hashlib.sha256(repr((digests, lengths, vocabulary, context)).encode()).hexdigest(),
        encoding={"vocabulary_size": vocabulary},
    )


def _joined(shards: tuple[_Shard, ...]) -> Tokens:
    return Tokens(shards, range(sum(shard.file.length for shard in shards)))


def _shards_in(key: str, pattern: str, vocabulary: int | None) -> tuple[_Shard, ...]:
    if not (paths := files_named(pattern)):
        cause = "it is a folder" if Path(pattern).is_dir() else "there is no such file"
        raise InputError(f"{key}={pattern}: {cause}. For several files, give a glob, as in DIR/train*.bin.")
    # Every header is read before any ids, so that a bad file is named at once.
    files, shards = [], []
    try:
        for path in paths:
            files.append(token_files.located(path))
        for file in files:
            path = file.path
            shards.append(_Shard(file, token_files.scanned(file)))
            _check_ids(shards[-1].scan, vocabulary)
    except (InputError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        raise InputError(f"{key}={path}: {cause}") from None
    return tuple(shards)


def _check_ids(scan: Scan, vocabulary: int | None) -> None:
    if scan.lowest < 0:
        raise InputError(f"it holds the id {scan.lowest}, and ids are 0 or more.")
    if vocabulary and scan.highest >= vocabulary:
        raise InputError(
            f"it holds the id {scan.highest}, and data.vocabulary={vocabulary} ends at {vocabulary - 1}."
        )
    if scan.highest >= limits.TOKEN_IDS:
        raise InputError(f"it holds the id {scan.highest}, and the limit is {limits.TOKEN_IDS:,} ids.")


def _check_apart(shards: Sequence[_Shard], val_shards: Sequence[_Shard]) -> None:
    trained = {shard.scan.digest: shard.file.path for shard in shards}
    for file, scan in val_shards:
        if scan.digest in trained:
            raise InputError(
                f"data.val_path={file.path}: training would see the same ids, in {trained[scan.digest]}. "
                "Leave that file out of data.path."
            )
