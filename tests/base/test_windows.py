"""Pipes and quotes on Windows."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from optrun._base.streams import PipeSafeStream
from optrun._base.text import command_of, shell_word


def test_einval_is_a_closed_pipe_only_on_windows(monkeypatch):
    def refuse(text):
        raise OSError(errno.EINVAL, "Invalid argument")

    with Path("pipe").open("w") as pipe:
        pipe.write = refuse
        monkeypatch.setattr(sys, "platform", "linux")
        with pytest.raises(OSError):
            PipeSafeStream(pipe).write("lost")
        monkeypatch.setattr(sys, "platform", "win32")
        PipeSafeStream(pipe).write("lost")
        assert os.path.samestat(os.fstat(pipe.fileno()), Path(os.devnull).stat())


def test_a_command_has_double_quotes_where_cmd_needs_them(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = [r"out=C:\runs\1", "data.path=R&D.csv", "model.hidden=[8,8]", "scheduler='a|b'"]
    assert command_of(words) == (
        r"""optrun out=C:\runs\1 "data.path=R&D.csv" "model.hidden=[8,8]" "scheduler='a|b'" """.strip()
    )


@pytest.mark.parametrize("word", ["", r"C:\my runs\1", "my runs\\", 'drop=["a b"]', r'a \"b\\" c'])
def test_quotes_and_backslashes_are_escaped_as_python_does_for_windows(monkeypatch, word):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_word(word) == subprocess.list2cmdline([word])
