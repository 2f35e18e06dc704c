"""What resuming does first: it finds the run's code and data, checks them, and repairs the folder."""

import os
import re
from pathlib import Path

from optrun._base.errors import InputError, listed
from optrun._base.files import files_named
from optrun._launch.driver import Listener, Run
from optrun._schema import presets
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store import parents
from optrun._store.damage import damaged_trials, lost_descriptions
from optrun._store.folder import RunFolder
from optrun._store.plan import Phase, Plan
from optrun._store.trial import trials_in
from optrun._user_code import inputs, sources
from optrun._user_code.inputs import Kind, PresentState

_HAS_CHANGED = "has changed since this run started. Restore it, or start a new run."
_MOST_NAMED = 5
# Failures of the machine, not of the trial. They are told by their text, which every release stored.
_WORTH_RETRYING = re.compile(
    r"out of memory|can't allocate memory|not enough memory|^\w*MemoryError", re.IGNORECASE
)


def _exists(path: Path) -> bool:
    return path.exists() or bool(files_named(str(path)))


def follow_move(folder: RunFolder, listener: Listener) -> None:
    """Look for files that are gone where they would be if the project had moved, with the run inside it."""
    plan, before = folder.plan, Path(folder.plan.working_directory)
    roots = [*folder.path.resolve().parents, Path.cwd()]
    for path in plan.file_paths():
        moved = (Path(os.path.normpath(root / os.path.relpath(path, before))) for root in roots)
        if not _exists(Path(path)) and (found := next(filter(_exists, moved), None)):
            plan.move_file(path, str(found))
            listener.note(f"{path} is gone, so {found} is read.")
    modules = set(map(sources.top_of, plan.import_paths()))
    for root in (before, *roots):
        if any((root / f"{name}.py").is_file() or any((root / name).glob("*.py")) for name in modules):
            plan.working_directory = str(root)
            break


def _changed_files(plan: Plan, present: PresentState) -> list[str]:
    """Return the user's modules, and the files that those read, which now have another content."""
    now, before = sources.fingerprints(plan.import_paths()), plan.code_fingerprints
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    states = {inputs.split_key(key): state for found in plan.inputs.values() for key, state in found.items()}
    for (kind, name), state in states.items():
        is_source = kind in (Kind.MODULE, Kind.FILE) and (Kind.WRITTEN, name) not in states
        had_content = state not in (inputs.ABSENT, inputs.UNSTEADY)
        # A file that is gone is named by the code that misses it.
        if is_source and had_content and present.state(kind, name) not in (state, inputs.ABSENT):
            changed.append(name)
    return changed


def import_user_code(folder: RunFolder, present: PresentState, listener: Listener) -> None:
    plan = folder.plan
    if not (paths := plan.import_paths()):
        return
    for searched in (str(Path.cwd()), plan.working_directory):
        presets.search_for_modules(searched)
    if changed := _changed_files(plan, present):
        what = "Your code" if all(name.endswith(".py") for name in changed) else "What your code reads"
        raise InputError(f"{what} ({listed(changed)}) {_HAS_CHANGED}")
    listener.note(f"Importing {', '.join(paths)}, from {plan.working_directory} or the installed packages.")
    under_way = [trial for stack in plan.stacks if folder.checkpoint_of(stack) for trial in stack.trials]
    worked_before = plan.import_paths(under_way)
    for path in paths:
        try:
            presets.import_target(path)
        except presets.UserCodeError as error:
            # Otherwise it fails just its own trials, as it would have when the run began.
            if path in worked_before:
                raise InputError(f"{path}: {error}. Mend that, and resume again.") from error


def stored_specs(plan: Plan, maker: SpecMaker) -> list[TrialSpec]:
    specs = list(map(maker.make, plan.trials))
    for spec in specs:
        if spec.data.fingerprint != spec.planned.data_fingerprint:
            raise InputError(f"The data ({spec.data_source}) {_HAS_CHANGED}")
        if spec.weights_fingerprint != spec.planned.weights_fingerprint:
            raise InputError(f"model.weights={spec.planned.files['model.weights']} {_HAS_CHANGED}")
    return specs


def _worth_retrying(folder: RunFolder) -> list[int]:
    return [trial.number for trial in trials_in(folder) if _WORTH_RETRYING.search(trial.summary.error or "")]


def needs_no_work(folder: RunFolder) -> bool:
    if not (folder.is_done and folder.is_trained):
        return False
    return not (damaged_trials(folder) or lost_descriptions(folder) or _worth_retrying(folder))


def repair(run: Run, listener: Listener) -> None:
    """Make each trial that must train again pending. Its stack then repeats it as it first ran."""
    folder = run.folder
    damaged, retried = damaged_trials(folder), _worth_retrying(folder)
    if damaged or retried or not folder.is_done:  # something will train
        parents.copy_into(folder)
    for number, path in list(damaged.items())[:_MOST_NAMED]:
        listener.note(f"{path} is lost or damaged, so trial {number} trains again.")
    if len(damaged) > _MOST_NAMED:
        listener.note(f"So do {len(damaged) - _MOST_NAMED:,} more trials.")
    if retried:
        numbers = ", ".join(map(str, retried))
        listener.note(f"These trials ran out of memory or lost their worker, and are tried again: {numbers}.")
    for count, (number, path) in enumerate(lost_descriptions(folder).items()):
        folder.describe_trial(number, run.specs[number].data.encoding)
        if count < _MOST_NAMED:
            listener.note(f"{path} was lost or damaged, and is written again.")
    folder.mark_undone()
    for trial in trials_in(folder):
        if trial.number in retried and trial.candidate and trial.planned.phase is Phase.TUNE:
            trial.candidate.must_choose = True  # it may turn out to be the best
    if retried:
        folder.save_plan()
    for number in (*damaged, *retried):
        folder.prepare_trial(number, run.specs[number].data.encoding)
