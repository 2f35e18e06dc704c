"""One progress display for a whole run, and what is said when training stops early."""

import shlex
import time
from collections.abc import Callable

from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from optrun import _data
from optrun._cli import terminal
from optrun._cli.outcome import show_results
from optrun._config.timing import timing_of
from optrun._launch.driver import Listener
from optrun._launch.executors import ClusterLost
from optrun._results.folder import FINISHED, RunFolder


class Display(Listener):
    """A live bar on a terminal, and a plain line every few seconds elsewhere."""

    def __init__(self) -> None:
        self.folder: RunFolder | None = None
        self.notes: set[str] = set()
        self.printed_at = time.monotonic()
        columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn())
        self.bar = Progress(
            TextColumn("{task.description}"),
            *columns,
            console=terminal.out,
            transient=True,
            refresh_per_second=4,
        )
        self.task = self.bar.add_task("Starting")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            terminal.say(text, "yellow")

    def opened(self, folder: RunFolder) -> None:
        self.folder, plan = folder, folder.plan
        count = f" ({len(plan.trials):,} trials in {len(plan.stacks):,} stack{'s' * (len(plan.stacks) > 1)})"
        terminal.say(plan.title() + count * (len(plan.trials) > 1), "bold")
        for trial in list({each.data_fingerprint: each for each in plan.trials}.values())[:3]:
            source = trial.config["data"].get("path") or trial.names["data"]
            terminal.say(f"{source}: {_data.load(trial.config['data']).describe()}", "dim")

    def started(self, folder: RunFolder) -> None:
        trials = folder.plan.trials
        self.phase = {"tune": "Tuning", "final": "Final seeds", None: "Training"}[trials[-1].phase]
        numbers = [number for number, trial in enumerate(trials) if trial.phase == trials[-1].phase]
        configs = {number: trials[number].config for number in numbers}
        self.steps = {
            n: timing_of(each["train"], len(_data.load(each["data"]).train.y)).steps
            for n, each in configs.items()
        }
        self.ended = {number for number in numbers if folder.summary(number)["status"] in FINISHED}
        self.done = {number: self.steps[number] * (number in self.ended) for number in numbers}
        self.bar.reset(
            self.task,
            total=sum(self.steps.values()),
            completed=sum(self.done.values()),
            description=self.phase,
        )
        if terminal.out.is_terminal:
            self.bar.start()

    def advanced(self, trials: list[int], step: int, ended: list[int], is_compiling: bool) -> None:
        self.ended.update(ended)
        self.done |= dict.fromkeys(trials, step) | {trial: self.steps[trial] for trial in ended}
        count = (
            f"{len(self.ended):,} of {len(self.steps):,} trials" if len(self.steps) > 1 else f"step {step:,}"
        )
        done, total = sum(self.done.values()), sum(self.steps.values())
        self.bar.update(
            self.task, completed=done, description="Compiling" if is_compiling else f"{self.phase}, {count}"
        )
        if is_compiling:
            self.note("Compiling the training step. This takes about half a minute, and is cached.")
        elif not terminal.out.is_terminal and (done == total or time.monotonic() - self.printed_at > 5):
            self.printed_at = time.monotonic()
            terminal.say(f"{self.phase}: {done * 100 // total}%, {count}")


def watch(work: Callable[[Listener], RunFolder]) -> int:
    """Do `work` under a progress display, print its results, and return the exit status."""
    display = Display()
    try:
        try:
            folder = work(display)
        finally:
            if terminal.out.is_terminal:
                display.bar.stop()
    except (KeyboardInterrupt, OSError, ClusterLost) as error:
        if display.folder is None:
            raise
        command = shlex.join(["optrun", "resume", str(display.folder.path)])
        if isinstance(error, KeyboardInterrupt):
            terminal.say(command, label="Interrupted. To finish: ")
            return 130
        cause = (
            f"The cluster stopped: {error}."
            if isinstance(error, ClusterLost)
            else f"Writing failed. {terminal.explain(error)}"
        )
        terminal.say_error(f"{cause} Once that is mended, finish with: {command}")
        return 1
    return show_results(folder)
