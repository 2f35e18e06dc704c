"""Installed distributions: which one holds a package, what it requires, and a checksum of its files."""

import csv
import hashlib
import os
import re
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from optrun._user_code import sources

# These are never imported anew. Their compiled code opens no files, except in the calls that `signs` lists.
_WELL_KNOWN = {
    *("optrun", "torch", "numpy", "scipy", "pandas", "scikit-learn", "matplotlib", "pillow", "transformers"),
    *("triton", "pyyaml", "markupsafe", "psutil", "regex", "hydra-core", "omegaconf", "typing-extensions"),
}


class _Record(NamedTuple):
    sources: list[str]
    has_compiled_code: bool
    checksum: str


@lru_cache(maxsize=16)  # torch's is long, and a program may start many runs
def _parse_record(text: str) -> _Record:
    """Read an installer's list of files. Scripts and metadata differ between installations of one wheel."""
    files = {
        name: checksum
        for name, checksum, *_ in sorted(filter(None, csv.reader(text.splitlines())))
        if checksum and not name.startswith("..") and ".dist-info/" not in name
    }
    return _Record(
        sources=[name for name in files if name.endswith(".py")],
        has_compiled_code=any(name.endswith(tuple(EXTENSION_SUFFIXES)) for name in files),
        checksum=hashlib.sha256(repr(files).encode()).hexdigest(),
    )


class Library:
    def __init__(self, distribution: metadata.Distribution) -> None:
        self.distribution, self.root = distribution, Path(str(distribution.locate_file("")))
        fields = distribution.metadata
        self.name, self.version = _normalized(fields["Name"]), fields["Version"]
        self.is_well_known = self.name in _WELL_KNOWN

    @cached_property
    def _files(self) -> _Record:
        return _parse_record(self.distribution.read_text("RECORD") or "")

    @cached_property
    def top_level_names(self) -> set[str]:
        return {name.partition("/")[0].removesuffix(".py") for name in self._files.sources}

    @property
    def is_from_a_folder(self) -> bool:
        """Whether it was installed from a project on this machine, which is then likely the user's."""
        return '"dir_info"' in (self.distribution.read_text("direct_url.json") or "")

    @cached_property
    def may_read_unseen(self) -> bool:
        return not self.is_well_known and self._files.has_compiled_code

    @cached_property
    def _record_path(self) -> Path:
        """The path of the list of its files, which its installer wrote last."""
        for record in self.root.glob(f"*-{self.version}.dist-info/RECORD"):
            if _normalized(record.parent.name.partition("-")[0]) == self.name:
                return record
        return self.root

    @cached_property
    def _edited_in_place(self) -> list[str]:
        installed_at, edited = self._record_path.stat().st_mtime, []
        for name in self._files.sources:
            with suppress(FileNotFoundError):
                if os.stat(path := f"{self.root}/{name}").st_mtime > installed_at:  # noqa: PTH116, for speed
                    edited.append(path)
        return edited

    def changed_at(self) -> float:
        return max(map(sources.changed_at, [self._record_path, *map(Path, self._edited_in_place)]))

    def checksum(self) -> str:
        """Return a checksum of what was installed, and of any source file that was edited in place since."""
        digest = hashlib.sha256(f"{self.version} {self._files.checksum}".encode())
        for path in self._edited_in_place:
            digest.update(Path(path).read_bytes())
        return digest.hexdigest()

    def required(self) -> list[str]:
        """Return the names of the distributions that it needs, without those of its extras."""
        lines = [] if self.is_well_known else self.distribution.requires or []
        return [re.split(r"[^\w.-]", line)[0] for line in lines if "extra" not in line.partition(";")[2]]


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _find_library(name: str) -> Library | None:
    try:
        return Library(metadata.distribution(name))
    except metadata.PackageNotFoundError:
        return None


class Libraries:
    """The distributions that are installed while one command runs."""

    def __init__(self) -> None:
        self.named = cache(_find_library)

    @cached_property
    def _names_by_top(self) -> dict[str, list[str]]:
        return dict(metadata.packages_distributions())  # slow, since it reads every distribution

    def holding(self, top: str) -> list[Library]:
        """Return the distributions that installed this package. There are none for the user's own."""
        roots = [root for root in sources.roots_of(top) if sources.is_installed(root)]
        if not roots:
            return []
        namesake = self.named(top)
        names = [top] if namesake and top in namesake.top_level_names else self._names_by_top.get(top, [])
        found = [library for library in map(self.named, names) if library and library.root in roots]
        return [library for library in found if library.is_well_known or not library.is_from_a_folder]

    def with_requirements(self, libraries: list[Library]) -> list[Library]:
        found, waiting = {library.name: library for library in libraries}, list(libraries)
        while waiting:
            for library in map(self.named, waiting.pop().required()):
                if library and library.name not in found:
                    found[library.name] = library
                    waiting.append(library)
        return list(found.values())
