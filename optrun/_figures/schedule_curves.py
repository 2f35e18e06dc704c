"""Follows schedules through a training that does not happen, and builds the chart of `optrun plot`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from optrun._analysis.keys import Keys, describe
from optrun._base import limits
from optrun._base.errors import InputError
from optrun._base.text import to_csv
from optrun._config.draft import Draft
from optrun._config.idle import refuse_idle
from optrun._config.request import Request
from optrun._config.trials import schedule_to_plot
from optrun._config.tuned import with_tuned_values
from optrun._data.tables import read_table
from optrun._figures.channels import Channels, Quantity
from optrun._figures.chart import Chart, Event, Line, Mark, Panel, as_typed
from optrun._figures.labels import LABEL, keys_label
from optrun._figures.line_styles import LineStyles
from optrun._schema import presets
from optrun._schema.settings import Plot
from optrun._spec import idle
from optrun._spec.assignment import Assignment
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import Timing
from optrun._store import runs
from optrun.schedules._schedule import Schedule

_MOST_NESTED = 4  # curves that are each thinner than the one beneath, so that all stay visible
_MOST_STEPPED = 100  # steps that are drawn as stairs
_RATE_HEIGHT, _OPTION_HEIGHT, _METRIC_HEIGHT = 3.6, 1.8, 1.6  # inches


@dataclass
class FollowedSchedule:
    label: str  # in CSV and the terminal
    keys: Keys  # which name it in the legend
    rates: np.ndarray
    varied: dict[str, np.ndarray]  # the optimizer's options, at each step
    warmup: int
    monitor: str  # the metric that a plateau schedule watches
    observed: dict[int, float]  # its values, by step
    cuts: list[int]  # the first step of each lowered rate


def drafts_to_plot(request: Request) -> list[Draft]:
    """Return one draft for each curve. Seeds would only repeat a curve."""
    names_a_schedule = any(typed.key in ("scheduler", *presets.BUNDLES) for typed in request.assignments)
    if not names_a_schedule and request.composer.config_name == "config":
        request.assignments.insert(0, Assignment("scheduler", ["warmup", "cosine", "plateau"], is_sweep=True))
    request.assignments = [typed for typed in request.assignments if typed.key != "seed"]
    points = with_tuned_values(request)
    if len(points) > limits.PLOT_CURVES or len(drafts := request.drafts(points)) > limits.PLOT_CURVES:
        raise InputError(f"This plot has more curves than the limit of {limits.PLOT_CURVES}.")
    return drafts


def follow_schedules(request: Request, drafts: Sequence[Draft]) -> list[FollowedSchedule]:
    labels, metrics = request.settings.plot.labels, request.settings.plot.metrics
    if labels and len(labels) != len(drafts):
        raise InputError(
            f"plot.labels: expected {len(drafts)} labels, one for each curve, and got {len(labels)}."
        )
    if labels and ("step" in labels or len(set(labels)) < len(labels)):
        raise InputError("plot.labels: the labels must differ from each other, and from `step`.")
    maker = SpecMaker()
    schedules, timings = zip(*(schedule_to_plot(draft, maker) for draft in drafts), strict=True)
    lengths = list(map(_length, drafts, timings, schedules))
    if (points := sum(lengths)) > limits.PLOT_POINTS:
        raise InputError(
            f"This plot has {points:,} points, and the limit is {limits.PLOT_POINTS:,}. Lower train.steps."
        )
    refuse_idle(request, drafts, map(_idle_keys, drafts, timings, lengths))
    if metrics and not any(schedule.plateau for schedule in schedules):
        raise InputError("plot.metrics drives a plateau schedule, and this plot has none.")
    followed = list(map(partial(_follow, metrics=metrics), drafts, timings, schedules, lengths))
    for curve, label in zip(followed, labels or (), strict=False):
        curve.label, curve.keys = label, {LABEL: label}
    return followed


def _follow(
    draft: Draft, timing: Timing, schedule: Schedule, total: int, metrics: str | None
) -> FollowedSchedule:
    monitor, observed, cuts = "", {}, []
    if plateau := schedule.plateau:
        monitor = plateau.monitor
        steps = [*range(timing.eval_every - 1, total - 1, timing.eval_every), total - 1]
        if metrics:
            observed = _logged(runs.named(metrics), monitor, steps)
        else:
            observed = _demonstration(steps, plateau.maximize)
        for step, value in observed.items():
            schedule.observe(step, value)
        cuts = [step for step in plateau.starts[1:] if step < total]
    rates = schedule.rates(0, total)
    varied = optimizer_of(draft.config).varied(schedule, 0, rates)
    keys = draft.swept or {"scheduler": draft.choices.get("scheduler", "lr")}
    name = {LABEL: keys_label(keys)}
    return FollowedSchedule(
        describe(keys), name, np.array(rates), varied, schedule.warmup_steps, monitor, observed, cuts
    )


def _length(draft: Draft, timing: Timing, schedule: Schedule) -> int:
    """Return the schedule's steps, and the tail of a training that was set to outlast it."""
    is_set = draft.keys_set & {"train.steps", "train.epochs"}
    return max(schedule.total_steps, timing.steps) if is_set else schedule.total_steps


def _idle_keys(draft: Draft, timing: Timing, length: int) -> idle.Idle:
    """Return the keys that have no effect. Here `scheduler.total_steps` also says how far to draw."""
    scheduler = presets.choice_in(draft.config["scheduler"])
    drawn = replace(timing, steps=max(length, timing.steps))
    found = idle.keys_in_schedule(scheduler, optimizer_of(draft.config), drawn)
    return {key: text for key, text in found.items() if key != "scheduler.total_steps"}


def _demonstration(steps: Sequence[int], maximize: bool) -> dict[int, float]:
    """Return a metric that improves, stalls, improves again, and stalls for good."""
    observed = {}
    for step in steps:
        x = (step + 1) / (steps[-1] + 1)
        first_fall, second_fall = 0.4 * math.exp(-12 * min(x, 0.3)), 0.9 * min(max(0, x - 0.45), 0.25)
        creep = 0.05 * max(0, x - 0.3)  # so that each stall is one at any threshold
        loss = 0.6 + first_fall + creep - second_fall
        observed[step] = 1 - loss if maximize else loss
    return observed


def _logged(path: Path, monitor: str, evaluated: Sequence[int]) -> dict[int, float]:
    table = read_table("plot.metrics", path, header=True)
    steps = table.numbers(table.find("plot.metrics: column", "step"))
    values = table.numbers(table.find("scheduler.monitor", monitor), gaps=True)
    # Every row has a training loss, but training shows it to the schedule only at evaluations.
    wanted = set(evaluated) if monitor == "train_loss" else range(evaluated[-1] + 1)
    observed = {
        int(step): float(value)
        for step, value in sorted(zip(steps, values, strict=True))
        if math.isfinite(value) and int(step) in wanted
    }
    if not observed:
        raise InputError(
            f"plot.metrics={path}: it has no {monitor} within these {evaluated[-1] + 1:,} steps."
        )
    return observed


def chart_of(curves: Sequence[FollowedSchedule], plot: Plot) -> Chart:
    """Return a chart of the rates, above each option that varies and each metric that is watched."""
    x, y = as_typed(plot, "x", "step"), as_typed(plot, "y", "lr")
    rate = Panel(x, y._replace(scale=y.scale or "linear"))
    options: dict[str, Panel] = {}
    metrics: dict[str, Panel] = {}
    for index, curve in enumerate(curves):
        steps, keys = np.arange(len(curve.rates)), curve.keys
        width = 1.1 + 0.4 * (len(curves) - 1 - index) if len(curves) <= _MOST_NESTED else 1.3
        line = Line(keys, steps, curve.rates[None], width, is_stepped=len(steps) <= _MOST_STEPPED)
        rate.lines.append(line)
        for name, values in curve.varied.items():
            panel = options.setdefault(name, Panel(x, Quantity(name, scale="linear")))
            panel.lines.append(replace(line, values=values[None]))
        if 0 < curve.warmup < len(steps):
            rate.marks.append(Mark(Event.WARMUP_END, keys, [curve.warmup], [curve.rates[curve.warmup]]))
        if curve.observed and curve.monitor not in metrics:
            title = plot.metrics or "A demonstration: made up, not from training"
            watched = Line({}, np.array(list(curve.observed)), np.array([list(curve.observed.values())]))
            metrics[curve.monitor] = Panel(x, Quantity(curve.monitor, scale="linear"), title, [watched])
        if curve.cuts:
            causes = [cut - 1 for cut in curve.cuts]
            rate.marks.append(Mark(Event.PLATEAU_CUT, keys, curve.cuts, curve.rates[curve.cuts]))
            mark = Mark(Event.PLATEAU_CUT, keys, causes, [curve.observed[step] for step in causes])
            metrics[curve.monitor].marks.append(mark)
    return Chart(
        [[panel] for panel in (rate, *options.values(), *metrics.values())],
        LineStyles([curve.keys for curve in curves], Channels(color=(LABEL,))),
        title=plot.title or "",
        heights=[_RATE_HEIGHT] + [_OPTION_HEIGHT] * len(options) + [_METRIC_HEIGHT] * len(metrics),
    )


def csv_of(curves: Sequence[FollowedSchedule]) -> str:
    columns = [(curve.label, curve.rates.tolist()) for curve in curves]
    for curve in curves:
        columns += [(f"{curve.label} {name}", values.tolist()) for name, values in curve.varied.items()]
    names, cells = zip(*columns, strict=True)
    return to_csv([["step", *names], *zip_longest(range(max(map(len, cells))), *cells)])
