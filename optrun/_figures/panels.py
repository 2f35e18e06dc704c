"""Turns settings into panels: their curves over training, or their final values against a key."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from optrun._analysis.keys import TENSOR, keys_in, only, short_names, varying
from optrun._analysis.pooling import Setting
from optrun._analysis.ranking import by_scale, scales_of
from optrun._figures.channels import Quantity
from optrun._figures.chart import Event, Line, Mark, Panel, Point
from optrun._figures.labels import SCALE, UPDATE_RATIO, Percentage
from optrun._schema.metrics import ACTIVATIONS, METRICS, NORMS, PROBES, TRAIN_LOSS, Metric
from optrun._schema.presets import BUNDLES
from optrun._store.log import PROBES_LOG
from optrun._store.reading import Curve, Curves, read_curves
from optrun._store.summary import Status
from optrun._store.trial import Trial

FINALS = (*METRICS, "seconds", "steps")  # what a trial's summary has
_BY_TENSOR = (*NORMS, ACTIVATIONS)
MODEL_PROBES = [name for names in PROBES.values() for name in names if name not in _BY_TENSOR]
_CHANGE_PLAIN_SGD = (
    *("momentum", "weight_decay", "vary", "lr_multipliers", "adamw_for", "cautious", "lookahead_steps"),
    *("clip_value", "clip_norm", "clip_norm_per_tensor", "role_lr", "sam_rho", "hyperball"),
)


def _with_percentages(settings: Sequence[Setting]) -> Sequence[Setting]:
    """Make numbers of the values of each key that has only percentages, such as a sampled warmup."""
    values = varying(setting.keys for setting in settings)
    shares = [key for key in values if all(map(Percentage.is_spelt_by, values[key]))]

    def numbers_of(setting: Setting) -> dict[str, Percentage]:
        return {key: Percentage(text.removesuffix("%")) for key, text in only(setting.keys, shares).items()}

    return [setting.with_keys(numbers_of(setting)) for setting in settings] if shares else settings


def with_scales(settings: Sequence[Setting], metric: Metric) -> list[Setting]:
    """Return the settings as figures take them: with the key SCALE, if their scores have several scales."""
    settings = _with_percentages(settings)
    groups = by_scale(settings, metric)
    if len(groups) < 2:
        return list(settings)
    scales = scales_of([group[0].planned for group in groups], metric)
    within = keys_in(varying(setting.keys for setting in group) for group in groups)
    swept = varying(setting.keys for setting in settings)
    naming = [key for key in swept if key in (*BUNDLES, *keys_in(scales)) and key not in within]
    names = short_names([only(group[0].keys, naming) for group in groups])
    if len(set(map(repr, names))) < len(groups):  # as when a file of data was edited
        names = short_names(scales)
    name_of = {setting: name for group, name in zip(groups, names, strict=True) for setting in group}
    return [setting.with_keys({SCALE: name_of[setting]}) for setting in settings]


class Logs:
    """The curves of trials. Each log is read once, and thinned to about so many points."""

    def __init__(self, points: int, most_seeds: int | None = None, with_probes: bool = True) -> None:
        self.points, self.most_seeds, self.with_probes = points, most_seeds, with_probes
        self._read: dict[Trial, Curves] = {}

    def of(self, setting: Setting) -> dict[Trial, Curves]:
        trials = setting.trials[: self.most_seeds]
        for trial in trials:
            if trial not in self._read:
                probes = read_curves(trial.path / PROBES_LOG, self.points) if self.with_probes else {}
                self._read[trial] = read_curves(trial.log_path, self.points) | _update_ratios(probes) | probes
        return {trial: self._read[trial] for trial in trials}

    def names_in(self, settings: Iterable[Setting], by_tensor: bool) -> list[str]:
        """Return the names of the curves that each tensor has, or else of those of the whole model."""
        found = (key for setting in settings for curves in self.of(setting).values() for key in curves)
        return list(dict.fromkeys(name for name, tensor in found if bool(tensor) == by_tensor))


def _curves_of(quantity: Quantity, seeds: Iterable[Curves]) -> dict[str, list[Curve]]:
    """Return the seeds' curves for each tensor, or for the empty name of the whole model."""
    found: dict[str, list[Curve]] = {} if quantity.by_tensor else {"": []}
    for curves in seeds:
        for (name, tensor), curve in curves.items():
            if name == quantity.name and bool(tensor) == quantity.by_tensor:
                found.setdefault(tensor, []).append(curve)
    return found


def _update_ratios(probes: Curves) -> Curves:
    ratios = {}
    for (name, tensor), update in probes.items():
        if name == "update_norm" and (weight := probes.get(("weight_norm", tensor))):
            norms = np.interp(update.steps, weight.steps, weight.values)
            if (is_defined := norms > 0).any():
                values = update.values[is_defined] / norms[is_defined]
                last = update.last / weight.last if weight.last else np.nan
                ratios[UPDATE_RATIO, tensor] = Curve(update.steps[is_defined], values, last)
    return ratios


def per_step(setting: Setting, unit: str) -> float | None:
    """Return the seconds, examples or tokens of one step, or None if the setting has none."""
    if unit == "seconds":
        return setting.step_seconds
    config = setting.planned.config
    if config["model"]["_target_"] == "surface":
        return None
    examples = setting.planned.examples_in_a_step
    if unit == "examples":
        return examples
    context = config["data"].get("context")
    return examples * context if context else None


def _places_of(steps: Any, setting: Setting, unit: str) -> Any:
    """Return where logged steps lie on an axis of this unit. Step 0 is logged after one update."""
    if unit == "step":
        return steps
    planned, updates = setting.planned, np.asarray(steps) + 1.0
    if planned.parent and unit != "seconds":  # whose batches may have had another size
        ends, sizes = np.array(planned.parent.batches).T
        equivalents = np.cumsum(np.diff(ends, prepend=0) * sizes / planned.examples_in_a_step)
        updates = np.interp(updates, [0, *ends], [0, *equivalents]) + np.maximum(0, updates - ends[-1])
    return updates * per_step(setting, unit)


def over_training(settings: Sequence[Setting], x: Quantity, y: Quantity, logs: Logs) -> Panel:
    """Return a panel with a line for each setting and tensor, and a mark where a seed ended early."""
    panel = Panel(x, y)
    for setting in settings:
        if x.name != "step" and not per_step(setting, x.name):
            continue
        read = logs.of(setting)
        for tensor, seeds in _curves_of(y, read.values()).items():
            keys = setting.keys | {TENSOR: tensor} if tensor else setting.keys
            for event, step in _last_steps(setting, read):
                panel.marks.append(Mark(event, keys, [_places_of(step, setting, x.name)]))
            if not seeds:
                continue
            steps = max((curve.steps for curve in seeds), key=lambda steps: steps[-1])
            values = np.array([np.interp(steps, curve.steps, curve.values, right=np.nan) for curve in seeds])
            panel.lines.append(Line(keys, _places_of(steps, setting, x.name), values))
            if y.name == "sharpness" and (limit := _stability_limit(setting, read, steps)) is not None:
                panel.marks.append(Mark(Event.STABILITY_LIMIT, keys, panel.lines[-1].x, limit))
    return panel


def _early_end(trial: Trial) -> Event | None:
    """Return why a trial has no final values, or None if it completed."""
    of_finished = {Status.COMPLETED: None, Status.DIVERGED: Event.DIVERGED, Status.FAILED: Event.FAILED}
    return of_finished.get(trial.status, Event.UNFINISHED)


def _last_steps(setting: Setting, read: dict[Trial, Curves]) -> Iterable[tuple[Event, float]]:
    """Yield the last step of each seed that began and did not complete."""
    for trial in setting.trials:
        losses = read.get(trial, {}).get((TRAIN_LOSS.name, ""))  # a log may be ahead of its summary
        step = max(trial.summary.steps - 1, losses.steps[-1] if losses else -1)
        if (event := _early_end(trial)) and step >= 0:
            yield event, step


def _stability_limit(setting: Setting, read: dict[Trial, Curves], steps: np.ndarray) -> np.ndarray | None:
    """Return 2/lr at these steps, if the optimizer is plain SGD."""
    options = setting.planned.config["optimizer"]
    is_sgd = options["_target_"] in ("sgd", "torch.optim.SGD")
    is_plain = options.get("grad_scale", 1) == 1 and not any(map(options.get, _CHANGE_PLAIN_SGD))
    seeds = _curves_of(Quantity("lr"), read.values())[""]
    if not (is_sgd and is_plain and seeds) or setting.planned.config["model"].get("base_width"):
        return None
    longest = max(seeds, key=lambda curve: curve.steps[-1])
    rates = np.interp(steps, longest.steps, longest.values)
    return 2 / np.where(rates > 0, rates, np.nan) if rates.any() else None


def against_key(settings: Sequence[Setting], x: Quantity, y: Quantity, logs: Logs) -> Panel:
    """Return a panel with a point for each setting and tensor: the mean of the seeds that completed."""
    panel = Panel(x, y)
    for setting in (setting for setting in settings if x.name in setting.keys):
        flags = bool(setting.count(Status.DIVERGED)), bool(setting.collapsed)
        for tensor, values in _final_values(setting, y, logs).items():
            spread = (float(np.mean(values)), min(values), max(values)) if values else (np.nan,) * 3
            keys = setting.keys | {TENSOR: tensor} if tensor else setting.keys
            panel.points.append(Point(keys, *spread, len(values), *flags))
    return panel


def _final_values(setting: Setting, y: Quantity, logs: Logs) -> dict[str, list[float]]:
    if y.name in FINALS:
        values = [final_value(trial, y.name) for trial in setting.trials if not _early_end(trial)]
        return {"": [value for value in values if value is not None]}
    completed = [curves for trial, curves in logs.of(setting).items() if not _early_end(trial)]
    return {tensor: [curve.last for curve in seeds] for tensor, seeds in _curves_of(y, completed).items()}


def final_value(trial: Trial, name: str) -> float | None:
    return trial.summary.metrics.get(name) if name in METRICS else getattr(trial.summary, name)


def about_seeds(panels: list[Panel], settings: Sequence[Setting], most_seeds: float = np.inf) -> list[str]:
    """Return notes on how many seeds the panels' means have, and on those that they lack."""
    counts = {point.seeds for panel in panels for point in panel.points} - {0}
    counts.update(*(line.seeds.tolist() for panel in panels for line in panel.lines))
    fewest, most, notes = min(counts, default=1), max(counts, default=1), []
    if most > 1:
        seeds = f"{most} seeds" if fewest == most else f"{fewest} to {most} seeds"
        has_bands = all(panel.has_bands for panel in panels)
        notes.append(f"Mean and range of {seeds}." if has_bands else f"Means of {seeds}.")
    trials = [trial for setting in settings for trial in setting.trials]
    lost = Counter(filter(None, map(_early_end, trials)))
    notes += [f"{event.capitalize()} trials: {lost[event]:,} of {len(trials):,}." for event in sorted(lost)]
    if most > 1 and lost and any(panel.lines for panel in panels):
        notes.append("After a seed's mark, its curve is the mean of the others.")
    if any(len(setting.trials) > most_seeds for setting in settings):
        notes.append(f"A curve has only the first {most_seeds} seeds. optrun plot draws them all.")
    return notes
