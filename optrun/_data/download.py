"""Fetches published files into the cache, and checks them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from optrun._base.errors import InputError
from optrun._base.files import cache_folder, writable_cache


@contextmanager
def downloaded(name: str, address: str, checksums: Mapping[str, str], otherwise: str) -> Iterator[Path]:
    """A folder with the files that `checksums` names. `otherwise` tells the user how to do without."""
    import pooch

    cached = cache_folder(f"data/{name}")
    is_cached = all(os.access(cached / file, os.R_OK) for file in checksums)
    with nullcontext(cached) if is_cached else writable_cache(f"data/{name}") as folder:
        for file, checksum in checksums.items():
            try:
                pooch.retrieve(address + file, checksum, fname=file, path=folder)  # only checks a cached one
            except (OSError, ValueError) as error:
                is_damaged = type(error) is ValueError
                cause = "has the wrong checksum" if is_damaged else f"failed ({type(error).__name__})"
                raise InputError(
                    f"data={name}: the download of {address}{file} {cause}. {otherwise}"
                ) from None
        yield folder
