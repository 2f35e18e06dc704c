"""optrun [KEY=VALUE ...] and optrun compare, with the progress display that resuming also uses."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence

import rich.progress

from optrun._base import progress
from optrun._base.errors import listed
from optrun._base.text import command_of
from optrun._cli import terminal
from optrun._cli.outcome import show_results
from optrun._config.request import Arguments
from optrun._launch.driver import Listener, Run
from optrun._launch.executors import ClusterLost
from optrun._report.outputs import Finisher
from optrun._store.plan import Phase, title_of
from optrun._store.trial import trials_in
from optrun._study import lifecycle
from optrun.schedules._schedule import find_curve

_PHASES = {None: "Training", Phase.TUNE: "Tuning", Phase.FINAL: "Final seeds", Phase.BUDGET: "Shorter runs"}
_MOST_DATA_LINES = 3
_MOST_RATES = 8


def main(flags: Namespace) -> int:
    is_comparison = flags.command == "compare"
    arguments = Arguments(flags.words, flags.multirun or is_comparison, flags.config_dir, flags.config_name)
    return watch(lambda listener: lifecycle.start(arguments, listener, is_comparison))


def _unswept_rates(run: Run) -> str:
    """Return the rates that no table will show, such as `0.01`, or `0.01 for adam, 0.3 for sgd`."""
    rates: dict[str, dict[str, None]] = {}
    for spec in run.specs:
        if "optimizer.lr" not in spec.planned.swept:
            holds_rates = not spec.scheduler.user_code and find_curve(spec.scheduler.target).absolute
            peak = max(spec.scheduler.options["values"]) if holds_rates else spec.optimizer.lr
            rates.setdefault(spec.planned.names["optimizer"], {})[f"{peak:g}"] = None
    if len({trial.names["optimizer"] for trial in run.folder.plan.trials}) == 1:
        return listed((rate for peaks in rates.values() for rate in peaks), _MOST_RATES)
    return listed((f"{rate} for {name}" for name, peaks in rates.items() for rate in peaks), _MOST_RATES)


class Display(Finisher):
    """A live bar on a terminal, and a plain line every few seconds elsewhere."""

    def __init__(self) -> None:
        self.notes: set[str] = set()
        self.printed_at = time.monotonic()
        columns = (*rich.progress.Progress.get_default_columns(), rich.progress.TimeElapsedColumn())
        self.bar = rich.progress.Progress(
            *columns, console=terminal.out, transient=True, refresh_per_second=4
        )
        self.task = self.bar.add_task("Starting")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            terminal.say(text, "yellow")

    def opened(self, run: Run) -> None:
        super().opened(run)
        plan = run.folder.plan
        title = title_of(plan.trials)
        if len(plan.trials) > 1:
            so_far = "so far " if plan.is_adaptive else ""
            together = ", trained together" if any(len(stack.trials) > 1 for stack in plan.stacks) else ""
            title += f" ({so_far}{len(plan.trials):,} trials{together})"
        terminal.say(title, "bold")
        if rates := _unswept_rates(run):
            terminal.say(f"Peak learning rate: {rates}", "dim")
        described = {
            spec.data.fingerprint: f"{spec.data_source}: {spec.data.description}"
            for spec in run.specs
            if spec.data.description
        }
        for line in list(described.values())[:_MOST_DATA_LINES]:
            terminal.say(line, "dim")

    def started(self, run: Run) -> None:
        trials = run.folder.plan.trials
        finished = {trial.number for trial in trials_in(run.folder) if trial.status.is_finished}
        to_train = [trial for number, trial in enumerate(trials) if number not in finished] or trials[-1:]
        phases = {trial.phase for trial in to_train}
        self.phase = _PHASES[to_train[0].phase]
        numbers = [number for number, trial in enumerate(trials) if trial.phase in phases]
        self.steps = {number: run.specs[number].timing.steps for number in numbers}
        self.ended = finished.intersection(numbers)
        self.done = {number: self.steps[number] if number in self.ended else 0 for number in numbers}
        self.total = sum(self.steps.values())
        self.bar.reset(self.task, total=self.total, completed=sum(self.done.values()), description=self.phase)
        if terminal.out.is_terminal:
            self.bar.start()

    def advanced(self, trials: list[int], step: int, ended: list[int]) -> None:
        self.ended.update(ended)
        self.done |= dict.fromkeys(trials, step) | {trial: self.steps[trial] for trial in ended}
        has_several, done = len(self.steps) > 1, sum(self.done.values())
        count = f"{len(self.ended):,} of {len(self.steps):,} trials" if has_several else f"step {step:,}"
        self.bar.update(self.task, completed=done, description=f"{self.phase}, {count}")
        if not terminal.out.is_terminal and (done == self.total or time.monotonic() - self.printed_at > 5):
            self.printed_at = time.monotonic()
            terminal.say(f"{self.phase}: {done * 100 // self.total}%, {count}")


def _tracked(items: Sequence[progress.Item], description: str) -> Iterable[progress.Item]:
    if terminal.out.is_terminal:
        return rich.progress.track(items, description, console=terminal.out, transient=True)
    terminal.say(f"{description}.")
    return items


def watch(work: Callable[[Listener], None]) -> int:
    """Do `work` under a progress display, print its results, and return the exit status."""
    display = Display()
    try:
        try:
            with progress.shown_by(_tracked):
                work(display)
        finally:
            if terminal.out.is_terminal:
                display.bar.stop()
    except (KeyboardInterrupt, OSError, ClusterLost) as error:
        if display.folder is None:
            raise
        command = command_of(["resume", str(display.folder.path)])
        if isinstance(error, KeyboardInterrupt):
            terminal.say(command, label="Interrupted. To finish: ")
            return 130
        if isinstance(error, ClusterLost):
            cause = f"The cluster stopped: {error}."
        else:
            cause = f"Writing failed. {terminal.explain(error)}"
        terminal.say_error(f"{cause} Once that is mended, finish with: {command}")
        return 1
    return show_results(display.results)
