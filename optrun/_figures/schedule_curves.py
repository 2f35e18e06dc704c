"""Follows schedules through a training that does not happen, for `optrun plot`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optrun._analysis.keys import describe
from optrun._base import limits
from optrun._base.errors import InputError
from optrun._config.draft import Draft
from optrun._config.idle import refuse_idle
from optrun._config.request import Request
from optrun._config.trials import schedule_to_plot
from optrun._data.tables import read_table
from optrun._figures.schedules import Drawn
from optrun._schema import presets
from optrun._spec import idle
from optrun._spec.assignment import Assignment
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import Timing
from optrun._store import runs
from optrun.schedules._schedule import Schedule


def drafts_to_plot(request: Request) -> list[Draft]:
    """One draft for each curve. Seeds would only repeat a curve."""
    if (
        not any(each.key in ("scheduler", *presets.BUNDLES) for each in request.assignments)
        and request.composer.config_name == "config"
    ):
        request.assignments.insert(0, Assignment("scheduler", ["warmup", "cosine", "plateau"], is_sweep=True))
    request.assignments = [each for each in request.assignments if each.key != "seed"]
    points = request.points()
    if len(points) > limits.PLOT_CURVES or len(drafts := request.drafts(points)) > limits.PLOT_CURVES:
        raise InputError(f"This plot has more curves than the limit of {limits.PLOT_CURVES}.")
    return drafts


def schedule_curves(request: Request, drafts: Sequence[Draft]) -> list[Drawn]:
    labels, metrics = request.settings.plot.labels, request.settings.plot.metrics
    if labels and len(labels) != len(drafts):
        raise InputError(
            f"plot.labels: expected {len(drafts)} labels, one for each curve, and got {len(labels)}."
        )
    if labels and len({"step", *labels}) <= len(labels):
        raise InputError("plot.labels: the labels must differ from each other, and from `step`.")
    maker = SpecMaker()
    schedules, timings = zip(*(schedule_to_plot(draft, maker) for draft in drafts), strict=True)
    lengths = list(map(_length, drafts, timings, schedules))
    if (points := sum(lengths)) > limits.PLOT_POINTS:
        raise InputError(
            f"This plot has {points:,} points, and the limit is {limits.PLOT_POINTS:,}. Lower train.steps."
        )
    refuse_idle(request, drafts, map(_idle_keys, drafts, timings, lengths))
    if metrics and not any(each.plateau for each in schedules):
        raise InputError("plot.metrics drives a plateau schedule, and this plot has none.")
    curves = []
    for index, (draft, timing, schedule) in enumerate(zip(drafts, timings, schedules, strict=True)):
        label = labels[index] if labels else describe(draft.swept) or draft.choices.get("scheduler", "lr")
        curve, total = Drawn(label, [], schedule.warmup_steps), lengths[index]
        if plateau := schedule.plateau:
            steps = [*range(timing.eval_every - 1, total - 1, timing.eval_every), total - 1]
            curve.metric_title = (
                f"{plateau.monitor} of {metrics}"
                if metrics
                else f"Demonstration {plateau.monitor}: made up, not from training"
            )
            curve.observed = (
                _logged(runs.named(metrics), plateau.monitor, steps)
                if metrics
                else _demonstration(steps, plateau.maximize)
            )
            for step, value in curve.observed.items():
                schedule.observe(step, value)
            curve.cuts = [step for step in plateau.starts[1:] if step < total]
        curve.rates = schedule.rates(0, total)
        curve.varied = optimizer_of(draft.config).varied(schedule, 0, curve.rates)
        curves.append(curve)
    return curves


def _length(draft: Draft, timing: Timing, schedule: Schedule) -> int:
    """The schedule's steps, and the tail of a training that was set to outlast it."""
    is_set = draft.keys_set & {"train.steps", "train.epochs"}
    return max(schedule.total_steps, timing.steps) if is_set else schedule.total_steps


def _idle_keys(draft: Draft, timing: Timing, length: int) -> idle.Idle:
    """Here `scheduler.total_steps` also says how far to draw."""
    scheduler = presets.choice_in(draft.config["scheduler"])
    drawn = replace(timing, steps=max(length, timing.steps))
    found = idle.keys_in_schedule(scheduler, optimizer_of(draft.config), drawn)
    return {key: text for key, text in found.items() if key != "scheduler.total_steps"}


def _demonstration(steps: Sequence[int], maximize: bool) -> dict[int, float]:
    """A metric that improves, stalls, improves again, and stalls for good."""
    observed = {}
    for step in steps:
        x = (step + 1) / (steps[-1] + 1)
        # Each stall creeps upward, so that it is one at any threshold.
        loss = (
            0.6
            + 0.4 * math.exp(-12 * min(x, 0.3))
            + 0.05 * max(0, x - 0.3)
            - 0.9 * min(max(0, x - 0.45), 0.25)
        )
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
