"""The signs of what the user's code depends on: Python's audit events, and patterns in its source.

The patterns cover what raises no event. Each errs towards finding too much.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from optrun._user_code.inputs import EVERY_VARIABLE, Kind

# After one of these, anything may have been read.
OPAQUE_EVENTS = {
    "subprocess.Popen": "starts a process",
    "os.system": "starts a process",
    "os.posix_spawn": "starts a process",
    "os.spawn": "starts a process",
    "os.fork": "starts a process",
    "socket.connect": "opens a connection",
    "sqlite3.connect": "opens a database",
    "ctypes.dlopen": "loads compiled code",
}
WATCHED_EVENTS = {"open", "os.listdir", "os.scandir", *OPAQUE_EVENTS}
_SYSTEM_PATHS = ("/proc/", "/sys/", "/dev/null", "/dev/urandom")
_WRITES_ANEW = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_IMPORT_MACHINERY = ("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata")
_SOURCE_READERS = ("inspect", "traceback", "warnings")  # they open every caller's file, to quote its lines

# Calls of well-known libraries that open files in compiled code, and work that leaves the watched thread.
_OPAQUE_CALLS = (
    *("jit.load", "jit import load", "from_file(", "from_pretrained", "load_library", "cpp_extension"),
    *("PackageImporter", "read_parquet", "read_feather", "read_orc", "read_hdf", "mmread", "linecache"),
    *("Thread(", "Thread)", "ThreadPool", "to_thread", "ProcessPool", "multiprocessing", "joblib"),
)
# A use of os.environ or os.getenv, and the variable's name if that is a literal.
_VARIABLE = re.compile(r"""(?:environb?|getenvb?)\b(?:(?:\.\w+)?[\[(]\s*["'](\w+)["']\s*[\]),])?""")
_EXPAND_VARIABLES = ("expandvars", "omegaconf", "hydra")  # in text that may come from any file
# A call of find_spec, and the top-level name if that is a literal.
_ASKS_FOR_A_MODULE = re.compile(r"""(?<!def )find_spec\(\s*(?:["'](\w+)[\w.]*["']\s*[,)])?""")
_ASKS_FOR_A_PATH = re.compile(r"\.(?:l?exists|is_?file|is_?dir|access|stat|getsize)\(")
_SHORT_STRING = re.compile(r"""["']([\w./~ -]{1,200})["']""")
_COMPUTED_IMPORTS = ("import_module", "__import__", "sys.modules")


def input_in_event(event: str, arguments: tuple[Any, ...]) -> tuple[Kind, str] | None:
    """Return the path that an event reads, writes or lists, and which of these it does."""
    if event in OPAQUE_EVENTS or isinstance(arguments[0], int):  # a descriptor had its event when opened
        return None
    path = os.fsdecode(arguments[0] or ".")
    if path.startswith(_SYSTEM_PATHS):
        return None
    if event != "open":
        return Kind.LISTING, path
    return Kind.WRITTEN if arguments[2] & _WRITES_ANEW else Kind.FILE, path


def callers_of(frame: FrameType | None, owners: Mapping[str, str]) -> tuple[list[str], bool]:
    """Return the user's packages on the call stack, innermost first, and whether that one is importing.

    `owners` gives the package of each of the user's files.
    """
    packages, is_importing = list[str](), False
    for module, file in _calls_since_optrun(frame):
        if file in owners:
            packages.append(owners[file])
        elif not packages and module.startswith(_IMPORT_MACHINERY):
            is_importing = True
        elif not packages and module in _SOURCE_READERS:
            break
    return packages, is_importing


def importer_of(frame: FrameType | None, owners: Mapping[str, str]) -> str | None:
    """Return the user's package that asked for an import itself, and not through a library."""
    calls = _calls_since_optrun(frame)
    files = (file for module, file in calls if not module.startswith(("importlib", "_frozen_importlib")))
    return owners.get(next(files, ""))


def _calls_since_optrun(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """Yield the module and the file of each call on the stack, innermost first."""
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith("optrun."):
        yield module, frame.f_code.co_filename
        frame = frame.f_back


def inputs_in_source(source: str, file: Path) -> Iterator[tuple[Kind, str]]:
    if word := next((word for word in _OPAQUE_CALLS if word in source), None):
        yield Kind.UNSEEN, f"{file.name} uses {word.strip('()')}, so what it reads cannot be checked"
    if "environ" in source or "getenv" in source:
        yield from ((Kind.VARIABLE, name or EVERY_VARIABLE) for name in _VARIABLE.findall(source))
    if any(word in source.lower() for word in _EXPAND_VARIABLES):
        yield Kind.VARIABLE, EVERY_VARIABLE
    for name in _ASKS_FOR_A_MODULE.findall(source):
        if name:
            yield Kind.IMPORT, name
            yield Kind.MODULE, f"{name}.py"
            yield Kind.MODULE, f"{name}/__init__.py"
        else:
            yield Kind.UNSEEN, f"{file.name} looks for modules by a computed name"
    if _ASKS_FOR_A_PATH.search(source):
        for text in set(_SHORT_STRING.findall(source)):
            yield Kind.EXISTS, text
            if "__file__" in source:
                yield Kind.EXISTS, str(file.parent / text)
    if any(word in source for word in _COMPUTED_IMPORTS):
        yield Kind.ANY_MODULE, ""
