"""Output that outlives its reader. A pipe or a terminal that closes is no reason to stop training."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


class PipeSafeStream:
    """A stand-in for `sys.stdout` or `sys.stderr` that discards output, the user's too, once it closes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_closed():
            self._stream.flush()

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_closed_on_windows = sys.platform == "win32" and error.errno == errno.EINVAL
            if error.errno not in (errno.EPIPE, errno.EIO) and not is_closed_on_windows:
                raise
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
