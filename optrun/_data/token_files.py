"""One file of token ids: where in it they lie, and what a pass over them finds.

nanoGPT writes bare uint16. llm.c and modded-nanogpt put a header before them, and NumPy has its own.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optrun._base import progress
from optrun._base.errors import InputError
from optrun._base.files import cache_folder, checksum, find_intact, store_with_checksum, writable_cache

_HEADER_INTS = 256  # a magic number, a version and the count of tokens, then zeros
_HEADER_BYTES = 4 * _HEADER_INTS
_MOST_HEADER_FIELDS = 16  # in any of llm.c's files
_DTYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}  # by magic number and version
_NPY = b"\x93NUMPY"
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b\x08")  # as .npz, torch.save and gzip write them
_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|[^\x00-\x08\x0e-\x1a\x1c-\x1f]*\Z")  # UTF-16, or no control byte
# As characters, a text has next to none of these. As ids, they are among the most frequent.
_CONTROLS, _FEW_CONTROLS = (*range(2, 9), 11, *range(14, 27)), 0.01
_SNIFFED_BYTES = 2**16
_FEWEST_TO_JUDGE = 256  # ids
_HIGH_HALVES = 16  # those of any id in a uint32 are below this
_ALIKE, _NEARLY_ALL_BYTES = 0.15, 224  # a distance in total variation, and a count of the 256
_PIECE = 2**21  # tokens that a thread reads at a time
_WORTH_CACHING = 2**24  # tokens
_WORTH_A_BAR = 2**29
_THREADS = 4


class TokenFile(NamedTuple):
    path: Path
    dtype: str
    offset: int  # in bytes
    length: int


class Scan(NamedTuple):
    digest: str
    lowest: int
    highest: int


def _beginning_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SNIFFED_BYTES)


def _header_in(beginning: bytes) -> list[int] | None:
    """Return the magic number, the version and the count, if it begins as a file of llm.c does."""
    if len(beginning) < 12:
        return None
    numbers = np.frombuffer(beginning, "<i4", min(_HEADER_INTS, len(beginning) // 4))
    magic, version, count = numbers[:3].tolist()
    is_padded = len(numbers) == _HEADER_INTS and not numbers[_MOST_HEADER_FIELDS:].any()
    is_known = any(magic == known for known, _ in _DTYPES)
    looks_like_a_header = magic != 0 and is_padded and 0 <= version < 256
    return [magic, version, count] if is_known or looks_like_a_header else None


def holds_tokens(path: Path) -> bool:
    """Tell by its first bytes and its name. Ids of 16 bits would otherwise pass for a text in UTF-16."""
    with suppress(OSError):
        beginning = _beginning_of(path) if path.is_file() else b""  # a pipe would wait for a writer
        ids = np.frombuffer(beginning, "<u2", len(beginning) // 2)
        has_controls = np.isin(ids, _CONTROLS).sum() > _FEW_CONTROLS * len(ids)
        is_bare = (path.suffix.lower() == ".bin" or has_controls) and not _TEXT.match(beginning)
        return is_bare or beginning.startswith(_NPY) or _header_in(beginning) is not None
    return False


def located(path: Path) -> TokenFile:
    """Find the ids in a file, or raise InputError with the cause alone."""
    beginning, size = _beginning_of(path), path.stat().st_size
    if not size:
        raise InputError("the file is empty.")
    if beginning.startswith(_NPY):
        return _in_array(path)
    if header := _header_in(beginning):
        return _in_shard(path, size, *header)
    if _TEXT.match(beginning):
        raise InputError("it holds text, not token ids. To train on its characters, use data=text.")
    if path.suffix.lower() != ".bin" or beginning.startswith(_ARCHIVES):
        raise InputError("expected bare uint16 ids in a .bin file, a shard of llm.c, or a .npy file.")
    if size % 2:
        raise InputError(f"it is cut short: {size:,} bytes are no whole number of uint16 ids.")
    if doubt := _doubt_about_type(beginning):
        raise InputError(f"its ids seem to {doubt}. Save them as uint16, or with numpy.save.")
    return TokenFile(path, "<u2", 0, size // 2)


def _doubt_about_type(beginning: bytes) -> str | None:
    """Return what bare ids seem to be, if not uint16. No header tells, but their bytes have a pattern."""
    ids, octets = np.frombuffer(beginning, "<u2"), np.frombuffer(beginning, np.uint8)
    if len(ids) < _FEWEST_TO_JUDGE or not ids.any():
        return None
    if ids[1::2].max() < _HIGH_HALVES and _HIGH_HALVES * ids[1::2].mean() < ids[::2].mean():
        return "have 32 or 64 bits"
    if not octets[::8].any():
        return "be floats, or big-endian"
    # Of uint16, the low bytes are spread widely, and the high ones are mostly small.
    low, high = (np.bincount(octets[first::2], minlength=256) / len(ids) for first in (0, 1))
    are_alike = np.abs(low - high).sum() / 2 < _ALIKE
    return "have 8 bits" if are_alike and np.count_nonzero(low) < _NEARLY_ALL_BYTES else None


def _in_shard(path: Path, size: int, magic: int, version: int, count: int) -> TokenFile:
    if not (dtype := _DTYPES.get((magic, version))):
        known = ", or ".join(f"{number} and {its_version}" for number, its_version in _DTYPES)
        raise InputError(f"its header has the magic number {magic} and version {version}. Expected {known}.")
    id_bytes = np.dtype(dtype).itemsize
    promised_size = _HEADER_BYTES + count * id_bytes
    if size != promised_size or count < 1:
        held = max(0, size - _HEADER_BYTES) // id_bytes
        cause = "it is cut short" if size < promised_size else "it is damaged"
        raise InputError(f"{cause}: its header promises {count:,} tokens, and it holds {held:,}.")
    return TokenFile(path, dtype, _HEADER_BYTES, count)


def _in_array(path: Path) -> TokenFile:
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        raise InputError("it is cut short, or its array holds objects.") from None
    if array.dtype.kind not in "iu" or not (array.size and array.flags.c_contiguous):
        order = "" if array.flags.c_contiguous else ", stored by columns"
        raise InputError(
            f"expected an array of whole numbers, and it is {array.dtype} {list(array.shape)}{order}."
        )
    return TokenFile(path, array.dtype.str, array.offset, array.size)


def scanned(file: TokenFile) -> Scan:
    """Read the file once, in pieces. For a large one, the result is cached until the file changes."""
    if file.length < _WORTH_CACHING:
        return _scan(file)
    status = file.path.stat()
    state = (str(file.path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    name = checksum(repr(state).encode())
    if cached := find_intact(cache_folder("tokens"), name, ".json"):
        return Scan(*json.loads(cached.read_bytes()))
    found = _scan(file)
    with suppress(OSError), writable_cache("tokens") as folder:
        store_with_checksum(folder, name, ".json", json.dumps(found).encode())
    return found


def _scan(file: TokenFile) -> Scan:
    digests, lowests, highests = zip(*_pieces_of(file), strict=True)
    return Scan(checksum("".join(digests).encode()), min(lowests), max(highests))


def _pieces_of(file: TokenFile) -> Iterator[Scan]:
    starts = range(0, file.length, _PIECE)
    with ThreadPoolExecutor(_THREADS) as threads:
        pieces = threads.map(partial(_scan_piece, file), starts)
        is_long = file.length >= _WORTH_A_BAR
        for _ in progress.track(starts, f"Checking {file.path.name}, once") if is_long else starts:
            yield next(pieces)


def _scan_piece(file: TokenFile, start: int) -> Scan:
    offset = file.offset + start * np.dtype(file.dtype).itemsize
    ids = np.fromfile(file.path, file.dtype, min(_PIECE, file.length - start), offset=offset)
    if not ids.size:
        raise InputError(f"{file.path} has become shorter since it was opened.")
    return Scan(hashlib.sha256(ids.data).hexdigest(), int(ids.min()), int(ids.max()))
