"""The inputs of a run: what its results depend on beside settings and data, and the state of each."""

import hashlib
import os
import platform
import re
import stat
from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from pathlib import Path

from optrun._user_code import libraries, sources

# For each top-level package, the state of each input that it depends on, under the key "KIND:NAME".
Inputs = dict[str, dict[str, str]]
EVERY_TRIAL = ""  # in place of a package
EVERY_VARIABLE = "*"
ABSENT, NO_FILE, UNSTEADY = "absent", "no file", "unsteady"  # unsteady: it has had two states in one run
INTERPOLATION = re.compile(r"\$\{oc\.env:([^}]+)\}")  # in stored text, it stands for what may be a secret
_SHORTEST_CONCEALED = 4  # a shorter value would be found all over a path or a traceback
_SHELL_VARIABLES = ("_", "OLDPWD")
_HASH_ROUNDS = 100_000  # a variable may hold a secret, and these make guessing it from its checksum slow


class Kind(StrEnum):
    PLATFORM = "platform"  # Python or optrun
    MODULE = "module"  # a source file of the user's, by its path from the module path
    IMPORT = "import"  # a top-level name: whether it is absent, the user's, or in some libraries
    LIBRARY = "library"
    ANY_MODULE = "any_module"  # the code computes the names of its imports
    FILE = "file"  # the content of a file
    OPTION = "option"  # the content of a file that an option may name
    WRITTEN = "written"  # the code itself writes this file
    LISTING = "listing"  # the names in a folder
    EXISTS = "exists"  # whether a path exists, and as what type of file
    PLACE = "place"  # the folder of a package, or without a name the working directory
    VARIABLE = "variable"
    UNSEEN = "unseen"  # its name says why the inputs are not all known


# A worker inherits the variables that the user's code has set, and on a cluster has its modules elsewhere.
_DIFFER_IN_WORKERS = (Kind.VARIABLE, Kind.PLACE)
_MAY_HOLD_PATHS = (Kind.FILE, Kind.WRITTEN, Kind.LISTING, Kind.UNSEEN)


def key_of(kind: Kind, name: str) -> str:
    return f"{kind}:{name}"


def split_key(key: str) -> tuple[Kind, str]:
    kind, _, name = key.partition(":")
    return Kind(kind), name


def merge(into: Inputs, more: Inputs) -> bool:
    """Add `more`, and return whether that changed anything."""
    has_changed = False
    for owner, states in more.items():
        known = into.setdefault(owner, {})
        for key, state in states.items():
            before = known.get(key)
            if before in (state, UNSTEADY) or (before and key.startswith(_DIFFER_IN_WORKERS)):
                continue
            known[key] = state if before is None else UNSTEADY
            has_changed = True
    return has_changed


def secret_values(variables: Iterable[str]) -> dict[str, str]:
    """Return the values of these variables that are long enough to look for in a text."""
    values = {variable: os.environ.get(variable, "") for variable in sorted(variables)}
    return {variable: value for variable, value in values.items() if len(value) >= _SHORTEST_CONCEALED}


def conceal(text: str, variables: Iterable[str]) -> str:
    for variable, value in secret_values(variables).items():
        text = text.replace(value, f"${{oc.env:{variable}}}")
    return text


def reveal(text: str) -> str:
    """Put in the value of each variable that is set."""
    return INTERPOLATION.sub(lambda found: os.environ.get(found[1], found[0]), text)


def concealed(found: Inputs, known: Inputs) -> Inputs:
    """Where the stored options have `${oc.env:NAME}`, put that in place of its value in the paths too."""
    if not found:
        return found
    keys = (key for states in (*found.values(), *known.values()) for key in states)
    variables = {name for key in keys if key.startswith(Kind.OPTION) for name in INTERPOLATION.findall(key)}

    def stored(key: str) -> str:
        kind, name = split_key(key)
        return key_of(kind, conceal(name, variables)) if kind in _MAY_HOLD_PATHS else key

    return {owner: {stored(key): state for key, state in states.items()} for owner, states in found.items()}


def needed_by(inputs: Inputs, import_paths: Iterable[str]) -> Inputs:
    """Return the part of a run's inputs on which a trial with these import paths depends."""
    found: Inputs = {}
    waiting = [EVERY_TRIAL, *map(sources.top_of, import_paths)]
    while waiting:
        if (owner := waiting.pop()) in inputs and owner not in found:
            found[owner] = inputs[owner]
            for kind, name in map(split_key, inputs[owner]):
                if kind is Kind.ANY_MODULE:
                    return inputs
                if kind is Kind.IMPORT:
                    waiting.append(name)
    return found


def files_in(inputs: Inputs) -> list[str]:
    """Return the paths of the files that were read."""
    return list(map(reveal, concealed_files_in(inputs)))


def concealed_files_in(inputs: Inputs) -> list[str]:
    keys = (key for states in inputs.values() for key, state in states.items() if state != ABSENT)
    return [name for kind, name in map(split_key, keys) if kind in (Kind.FILE, Kind.OPTION)]


def unsteady_modules(inputs: Inputs) -> list[str]:
    keys = (key for states in inputs.values() for key, state in states.items() if state == UNSTEADY)
    return [name for kind, name in map(split_key, keys) if kind is Kind.MODULE]


def _checksum(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()


class PresentState:
    """Finds the present state of any input, for one command. It reads a file again only after a change."""

    def __init__(self) -> None:
        self.libraries, self._environment = libraries.Libraries(), dict(os.environ)
        self._files: dict[tuple[int, ...], str] = {}
        self._installed_state = cache(self._find_installed_state)
        self._roots: dict[str, list[Path]] = {}

    def state(self, kind: Kind, name: str) -> str:
        try:
            return self._state(kind, reveal(name))
        except (OSError, ValueError, RuntimeError):  # the last two come from text that cannot be a path
            return ABSENT

    def _state(self, kind: Kind, name: str) -> str:
        match kind:
            case Kind.FILE | Kind.OPTION:
                return self.content_of(Path(name))
            case Kind.MODULE:
                top = name.partition("/")[0].removesuffix(".py")
                files = filter(Path.is_file, (root / name for root in self._roots_of(top)))
                return next(map(self.content_of, files), ABSENT)
            case Kind.LISTING:
                return _checksum(sorted({path.name for path in Path(name).iterdir()} - {"__pycache__"}))
            case Kind.EXISTS:
                return str(stat.S_IFMT(Path(name).expanduser().stat().st_mode))
            case Kind.PLACE:
                return _checksum(self._roots_of(name) if name else Path.cwd())
            case Kind.VARIABLE if name == EVERY_VARIABLE:
                variables = sorted(self._environment.keys() - _SHELL_VARIABLES)
                return _checksum([(variable, self._environment[variable]) for variable in variables])
            case Kind.VARIABLE:
                if (value := self._environment.get(name)) is None:
                    return ABSENT
                return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"optrun", _HASH_ROUNDS).hex()
            case Kind.PLATFORM | Kind.IMPORT | Kind.LIBRARY:
                return self._installed_state(kind, name)
        return ""

    def _roots_of(self, top: str) -> list[Path]:
        if not self._roots.get(top):  # the code may add to the module path later
            self._roots[top] = sources.roots_of(top)
        return self._roots[top]

    def content_of(self, file: Path) -> str:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would take its content from the user's code
            return NO_FILE
        signature = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if signature not in self._files:
            with file.open("rb") as content:
                self._files[signature] = hashlib.file_digest(content, "sha256").hexdigest()
        return self._files[signature]

    def _find_installed_state(self, kind: Kind, name: str) -> str:
        if kind is Kind.IMPORT:
            holders = [library.name for library in self.libraries.holding(name)]
            return repr([holders, any(map(sources.is_installed, self._roots_of(name)))])
        if kind is Kind.LIBRARY:
            return library.checksum() if (library := self.libraries.named(name)) else ABSENT
        if name == "python":
            return platform.python_version()
        # optrun is often run from a checkout, and edited there.
        return _checksum(list(map(self.content_of, sources.files_of_optrun())))
