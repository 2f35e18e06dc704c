"""optrun [KEY=VALUE ...] and optrun compare, with the progress display that resuming also uses."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence

import rich.progress

from optrun._analysis.keys import describe, grouped, short_key, without
from optrun._base import progress
from optrun._base.errors import listed, shorten
from optrun._base.text import command_of, counted
from optrun._cli import terminal
from optrun._cli.outcome import show_results
from optrun._config.arguments import Arguments
from optrun._launch.driver import Listener, Run
from optrun._launch.executors import ClusterLost
from optrun._report.outputs import Finisher
from optrun._store.plan import Plan, title_of
from optrun._store.trial import trials_in
from optrun._study import lifecycle
from optrun._study.forecast import Forecast
from optrun.schedules._schedule import find_curve

_MOST_DATA_LINES = 3
_MOST_RATES = _MOST_SEARCH_LINES = 8
_WORTH_A_FORECAST = 20  # seconds
_PATIENCE = 30  # seconds, after which the pace of a candidate that has not begun is guessed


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


def _what_is_tuned(plan: Plan) -> list[str]:
    """Return a line for each set of keys, with the candidates that have it."""
    if not (comparison := plan.comparison):
        return []
    candidates, lines = [candidate for candidate in comparison.candidates if not candidate.carry], []
    for alike in grouped(candidates, lambda candidate: (*candidate.ranges, candidate.tuned_in)):
        names = "; ".join({describe(without(rival.keys, *comparison.group_keys)): None for rival in alike})
        ranges, source = alike[0].ranges, alike[0].tuned_in
        keys = ", ".join(short_key(key, ranges) for key in ranges) or "nothing"
        whose = f" for {shorten(names)}" if len(alike) < len(candidates) else ""
        lines.append(f"Tuned{whose}: {keys}" + (f", with the choices of {source}" if source else ""))
    if carried := [(rival.keys, rival.carry) for rival in comparison.candidates if rival.carry]:
        again = [
            describe(without(keys, *comparison.group_keys)) for keys, carry in carried if carry.rate_trials
        ]
        but = f", and the rate is tuned again for {shorten('; '.join(dict.fromkeys(again)))}" if again else ""
        lines.insert(_MOST_SEARCH_LINES - 1, f"Larger sizes take the choices of the smallest{but}")
    return lines


def _roughly(seconds: float) -> str:
    if seconds < 55:
        return f"{round(seconds, -1):.0f} seconds"
    return counted(round(seconds / 60), "minute") if seconds < 6000 else f"{seconds / 3600:.1f} hours"


class Display(Finisher):
    """A live bar on a terminal, and a plain line every few seconds elsewhere."""

    def __init__(self) -> None:
        self.notes: set[str] = set()
        self.began = self.printed_at = time.monotonic()
        self.done: dict[int, int] = {}  # the steps of each trial. One that has ended counts as whole
        self.ended: set[int] = set()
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
        plan, self.run, self.forecast = run.folder.plan, run, Forecast(run)
        self.owes_a_forecast, title = bool(plan.comparison), title_of(plan.trials)
        if (count := self.forecast.trials.total()) > 1:
            at_most = "up to " if plan.comparison and plan.comparison.sensitivity else ""
            together = ", trained together" if any(len(stack.trials) > 1 for stack in plan.stacks) else ""
            title += f" ({at_most}{count:,} trials{together})"
        terminal.say(title, "bold")
        if parents := [str(trial.parent) for trial in plan.trials if trial.parent]:
            terminal.say(f"Going on from {listed(parents, _MOST_DATA_LINES)}", "dim")
        for line in _what_is_tuned(plan)[:_MOST_SEARCH_LINES]:
            terminal.say(line, "dim")
        if rates := _unswept_rates(run):
            terminal.say(f"Peak learning rate: {rates}", "dim")
        described = {
            spec.data.fingerprint: f"{spec.data_source}: {spec.data.description}"
            for spec in run.specs
            if spec.data.description
        }
        for line in list(described.values())[:_MOST_DATA_LINES]:
            terminal.say(line, "dim")

    def planned(self, run: Run) -> None:
        self.forecast.update()
        self._end(trial.number for trial in trials_in(run.folder) if trial.status.is_finished)
        if not self.bar.live.is_started:
            self.bar.reset(self.task, total=self.forecast.steps.total(), completed=sum(self.done.values()))
        if terminal.out.is_terminal:
            self.bar.start()

    def _end(self, trials: Iterable[int]) -> None:
        for trial in trials:
            self.ended.add(trial)
            self.done[trial] = self.run.specs[trial].steps_to_take

    def timed(self, trial: int, seconds_a_step: float) -> None:
        if not self.owes_a_forecast:
            return
        self.forecast.record(trial, seconds_a_step)
        seconds = self.forecast.seconds_left(self.done, may_guess=time.monotonic() - self.began > _PATIENCE)
        if seconds is not None:
            self.owes_a_forecast = False
            if seconds > _WORTH_A_FORECAST:
                # Which trials of later rounds can be reused is not known until they are proposed.
                unless = ", or less if more trials are reused" if self.run.folder.plan.reuse else ""
                terminal.say(f"This will take about {_roughly(seconds)}{unless}.")

    def advanced(self, trials: list[int], step: int, ended: list[int]) -> None:
        self.done |= {trial: max(0, step - self.run.specs[trial].planned.first_step) for trial in trials}
        self._end(ended)
        count = self.forecast.trials.total()
        done, total = sum(self.done.values()), self.forecast.steps.total()
        place = f"{len(self.ended):,} of {count:,} trials" if count > 1 else f"step {step:,}"
        self.bar.update(self.task, total=total, completed=done, description=f"{self._phase}, {place}")
        if not terminal.out.is_terminal and (done == total or time.monotonic() - self.printed_at > 5):
            self.printed_at = time.monotonic()
            terminal.say(f"{self._phase}: {done * 100 // total}%, {place}")

    @property
    def _phase(self) -> str:
        if not (comparison := self.run.folder.plan.comparison):
            return "Training"
        is_tuning = any(candidate.must_choose for candidate in comparison.candidates)
        return "Tuning" if is_tuning else "Fresh seeds"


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
