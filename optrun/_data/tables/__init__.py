"""Reads a table as people save it: any delimiter and encoding, decimal commas, titles, blank rows."""

from pathlib import Path

from optrun._base.errors import InputError
from optrun._data.decoding import read_text
from optrun._data.tables.layout import lay_out
from optrun._data.tables.splitting import split_rows
from optrun._data.tables.table import Table

_BYTES_IN_MEMORY = 20  # for each byte of a table, once it is cells


def read_table(
    key: str,
    path: Path,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    may_guess: bool = True,
) -> Table:
    """`key` is the option that named the file. A guessed encoding is harmless where only numbers are read."""
    text = read_text(key, path, encoding, _BYTES_IN_MEMORY, may_guess)
    if not (rows := split_rows(path, text)):
        raise InputError(f"{key}={path}: the file is empty.")
    layout = lay_out(path, rows, header)
    if not layout.row_numbers:
        raise InputError(f"{key}={path}: the table has a header and no rows.")
    return Table(path, *layout, decimal)
