"""Keeps `out=` away from the files that a run reads, and from those in which it keeps its results."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from optrun._base.errors import InputError
from optrun._store.folder import RunFolder, holds_a_run
from optrun._store.log import LOGS
from optrun._user_code.inputs import files_in

_RECORDS = (
    *(*LOGS, "results.csv", "comparison.csv", "overall.csv"),
    *("curves.png", "probes.png", "tensors.png", "paths.png", "overall.png"),
)


def inputs_of(folders: Iterable[RunFolder]) -> Iterator[Path]:
    """Yield their data and what their code read, wherever those are if a project has moved."""
    for folder in folders:
        plan, started_in = folder.plan, Path(folder.plan.working_directory)
        for name in (*plan.data_paths(), *files_in(plan.inputs)):
            yield (path := started_in / name)
            if path.is_relative_to(started_in):
                roots = (*folder.path.resolve().parents, Path.cwd())
                yield from (root / path.relative_to(started_in) for root in roots if not path.exists())


def check_not_an_input(out: Path, inputs: Iterable[Path]) -> None:
    """Links and other spellings of a path count too."""
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise InputError(f"{out} is an input of this run, so it is not replaced. Choose another out=.")


def check_not_a_record(out: Path) -> None:
    if out.name.lower() in _RECORDS and (holds_a_run(out.parent) or (out.parent / "summary.json").exists()):
        raise InputError(f"out={out}: a run keeps its results under that name. Choose another.")
