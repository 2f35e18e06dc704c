"""What a source file may depend on in ways that raise no audit event. Each pattern errs towards too much."""

import re
from collections.abc import Iterator
from pathlib import Path

from optrun._user_code.inputs import EVERY_VARIABLE, Kind

# Calls of well-known libraries that open files in compiled code, and work that leaves the watched thread.
_HIDE_THEIR_READS = (
    *("jit.load", "jit import load", "from_file(", "from_pretrained", "load_library", "cpp_extension"),
    *("PackageImporter", "read_parquet", "read_feather", "read_orc", "read_hdf", "mmread", "linecache"),
    *("Thread(", "Thread)", "ThreadPool", "to_thread", "ProcessPool", "multiprocessing", "joblib"),
)
_VARIABLE = re.compile(r"""(?:environb?|getenvb?)\b(?:(?:\.\w+)?[\[(]\s*["'](\w+)["']\s*[\]),])?""")
_EXPAND_VARIABLES = ("expandvars", "omegaconf", "hydra")  # in text that may come from any file
_ASKS_FOR_A_MODULE = re.compile(r"""(?<!def )find_spec\(\s*(?:["'](\w+)[\w.]*["']\s*[,)])?""")
_ASKS_FOR_A_PATH = re.compile(r"\.(?:l?exists|is_?file|is_?dir|access|stat|getsize)\(")
_SHORT_STRING = re.compile(r"""["']([\w./~ -]{1,200})["']""")
_COMPUTED_IMPORTS = ("import_module", "__import__", "sys.modules")


def clues_in(source: str, file: Path) -> Iterator[tuple[Kind, str]]:
    if word := next((word for word in _HIDE_THEIR_READS if word in source), None):
        yield Kind.UNSEEN, f"{file.name} uses {word.strip('()')}, so what it reads cannot be checked"
    if "environ" in source or "getenv" in source:
        yield from ((Kind.VARIABLE, name or EVERY_VARIABLE) for name in _VARIABLE.findall(source))
    if any(word in source.lower() for word in _EXPAND_VARIABLES):
        yield Kind.VARIABLE, EVERY_VARIABLE
    for name in _ASKS_FOR_A_MODULE.findall(source):
        if name:
            yield from (
                (Kind.IMPORT, name),
                (Kind.MODULE, f"{name}.py"),
                (Kind.MODULE, f"{name}/__init__.py"),
            )
        else:
            yield Kind.UNSEEN, f"{file.name} looks for modules by a computed name"
    if _ASKS_FOR_A_PATH.search(source):
        for text in set(_SHORT_STRING.findall(source)):
            yield Kind.EXISTS, text
            if "__file__" in source:
                yield Kind.EXISTS, str(file.parent / text)
    if any(word in source for word in _COMPUTED_IMPORTS):
        yield Kind.ANY_MODULE, ""
