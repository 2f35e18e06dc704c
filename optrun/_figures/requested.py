"""Builds the chart that `optrun plot DIR` asks for, and chooses whatever was not named."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from optrun._analysis.keys import TENSOR, Keys, grouped, only, varying, without
from optrun._analysis.pooling import Setting, are_timed_alike
from optrun._analysis.ranking import by_scale
from optrun._base import limits
from optrun._base.errors import InputError, listed, shorten
from optrun._figures import channels as choose
from optrun._figures import panels
from optrun._figures.channels import OVER_TRAINING, Channels, Chooser, Quantity
from optrun._figures.chart import Chart, Panel, as_typed
from optrun._figures.labels import SCALE, UPDATE_RATIO, keys_label
from optrun._figures.line_styles import LineStyles
from optrun._figures.panels import FINALS, MODEL_PROBES, Logs, final_value
from optrun._figures.selection import SelectedTrials, choices_for, settings_to_draw
from optrun._schema.metrics import METRICS, PROBES, TRAIN_LOSS, VAL_LOSS, VALIDATION, Metric, common_ranking
from optrun._schema.settings import Plot

_POINTS = 200  # a curve has from this many to twice as many
_MOST_MISSING = 4  # settings that a note names
_OPTIONS = {"color": "color", "facet": "facet", "dashes": "style"}  # that name the key of each channel


@dataclass
class PlotRequest:
    plot: Plot
    typed: Collection[str]  # the keys, since plot.color=null also says something
    tensors: Sequence[str]  # parts of the names of those to draw
    rank_by: str | None


class _Columns:
    """What some settings have recorded: for the whole model, for each tensor, and at the end."""

    def __init__(self, settings: Sequence[Setting], logs: Logs, wants_tensors: bool) -> None:
        def kind(setting: Setting) -> str:
            config = setting.planned.config
            logged = [config["train"].get(name) for name in ("probes", "log_norms")]
            return repr([setting.planned.names, config["optimizer"].get("vary"), logged])

        # Of each kind, only the setting that came furthest is read.
        kinds = grouped(settings, kind)
        read = [max(alike, key=lambda setting: setting.trials[0].summary.steps) for alike in kinds]
        self.wants_tensors = wants_tensors
        self.whole = logs.names_in(read, by_tensor=False)
        self.by_tensor = logs.names_in(read, by_tensor=True)
        trials = [trial for setting in settings for trial in setting.trials]
        final = [name for name in FINALS if any(final_value(trial, name) is not None for trial in trials)]
        self.has_results = TRAIN_LOSS.name in final
        self.only_final = [name for name in final if name not in self.whole]

    def check(self, name: str) -> None:
        if name not in (names := list(dict.fromkeys([*self.whole, *self.by_tensor, *self.only_final]))):
            probe = next((probe for probe in PROBES if name in PROBES[probe]), None)
            advice = f"Train with train.probes=[{probe}]. " if probe else ""
            raise InputError(f"plot.y={shorten(name)}: no trial has that. {advice}{choices_for(name, names)}")

    def usual(self, x: str, ranking: Metric) -> list[str]:
        """Return what to draw where plot.y is not given."""
        if self.wants_tensors and self.by_tensor:
            return [UPDATE_RATIO] if UPDATE_RATIO in self.by_tensor else self.by_tensor[:1]
        if x not in OVER_TRAINING:
            return [ranking.name]
        wanted = (TRAIN_LOSS.name, VAL_LOSS.name, ranking.name, *MODEL_PROBES)
        return [name for name in wanted if name in self.whole] or [TRAIN_LOSS.name]

    def of_tensors(self, names: Sequence[str]) -> list[str]:
        """Return the names to draw for each tensor. train.log_norms gives the whole model the same ones."""
        found = [name for name in names if name in self.by_tensor]
        if self.wants_tensors and not found:
            others = listed(self.by_tensor)
            advice = f"These have: {others}." if others else "Train with train.probes=[norms]."
            raise InputError(f"{TENSOR}: {', '.join(names)} has no value for each tensor. {advice}")
        return [name for name in found if self.wants_tensors or name not in self.whole]


def chart_for(selected: SelectedTrials, request: PlotRequest) -> Chart:
    plot, logs = request.plot, Logs(_POINTS)
    named = _named_channels(plot, selected)
    settings = selected.settings(named.keys)
    columns = _Columns(settings, logs, wants_tensors=TENSOR in named.keys or bool(request.tensors))
    ranking = _ranking(settings, request)
    x = _x_of(plot, named, settings, columns)
    names = list(dict.fromkeys(plot.y or columns.usual(x, ranking)))
    by_tensor = columns.of_tensors(names)
    only_shares = all(name in METRICS and METRICS[name].is_share for name in names)
    settings = panels.with_scales(settings, ranking if only_shares else VAL_LOSS)
    chooser = Chooser([setting.keys for setting in settings], replace(named, x=x))
    _complete(chooser, by_tensor, selected, request)
    channels = chooser.channels

    shown, notes, joined_by = settings_to_draw(settings, channels, ranking)
    shown = selected.in_typed_order(shown)
    _check_units(shown, x, names)
    ys = (as_typed(plot, "y", name)._replace(by_tensor=name in by_tensor) for name in names)
    whole = [_panel(shown, as_typed(plot, "x", x), y, logs, request.tensors) for y in ys]
    for panel in whole:
        panel.joined_by = joined_by
        notes += _about_missing(panel, shown, channels)
    rows = _in_facets(whole, channels.facet) if channels.facet else [whole]
    all_keys = [keys for panel in whole for keys in panel.all_keys]
    title = plot.title or ("" if request.typed else selected.title)
    chart = Chart(rows, _styles(all_keys, channels, plot.labels), title, notes)
    chart.notes += panels.about_seeds(chart.panels, shown)
    return chart


def _complete(chooser: Chooser, by_tensor: list[str], selected: SelectedTrials, request: PlotRequest) -> None:
    """Give a channel to scales, tensors and candidates, and to other keys if the user named none."""
    free = [channel for channel, option in _OPTIONS.items() if f"plot.{option}" not in request.typed]
    chooser.add_panels(selected.verdict_keys)
    if by_tensor:
        chooser.add_tensors(by_tensor[0])
    chooser.assign(selected.candidate_keys, free)
    chooser.add_all("color", selected.candidate_keys)  # those that suit no free channel share the colours
    names_a_key_for_x = request.plot.x and chooser.channels.x not in OVER_TRAINING
    if len(free) == len(_OPTIONS) and (selected.candidate_keys or not names_a_key_for_x):
        chooser.add_other_keys()


def _about_missing(panel: Panel, settings: Sequence[Setting], channels: Channels) -> list[str]:
    """Return a note that names the settings of which a panel shows nothing."""
    with_values = replace(panel, points=[point for point in panel.points if point.seeds or point.diverged])
    drawn = {repr(without(keys, TENSOR)) for keys in with_values.all_keys}
    missing = [setting.keys for setting in settings if repr(setting.keys) not in drawn]
    labels = [keys_label(only(keys, [SCALE, *channels.keys])) for keys in missing[:_MOST_MISSING]]
    names = "; ".join(label or "other settings" for label in labels)
    more = f"; and {len(missing) - _MOST_MISSING:,} more" if missing[_MOST_MISSING:] else ""
    return [f"No {panel.y.name} against {panel.x.name} for {names}{more}."] if missing else []


def _named_channels(plot: Plot, selected: SelectedTrials) -> Channels:
    channels = Channels(selected.key_named(plot.x, "plot.x=", OVER_TRAINING)) if plot.x else Channels()
    for channel, option in _OPTIONS.items():
        if word := getattr(plot, option):
            channels = channels.adding(channel, selected.key_named(word, f"plot.{option}=", [TENSOR]))
    return channels


def _ranking(settings: Sequence[Setting], request: PlotRequest) -> Metric:
    """Return the run's own ranking, unless the figure shows another metric of the validation split."""
    if request.rank_by:
        if not any(setting.values(METRICS[request.rank_by]) for setting in settings):
            raise InputError(f"rank_by={request.rank_by}: no finished trial has that.")
        return METRICS[request.rank_by]
    planned = common_ranking(setting.planned.rank_by for setting in settings)
    names = request.plot.y or []
    drawn = next((metric for metric in (planned, *VALIDATION) if metric.name in names), planned)
    ranks_all = all(any(setting.values(drawn) for setting in same) for same in by_scale(settings, drawn))
    return drawn if ranks_all else planned


def _x_of(plot: Plot, named: Channels, settings: Sequence[Setting], columns: _Columns) -> str:
    """Return what the x axis shows. With nothing named, a sweep over a number is about its final results."""
    for name in plot.y or ():
        columns.check(name)
    x, all_keys = named.x, [setting.keys for setting in settings]
    only_final = [name for name in plot.y or () if name in columns.only_final]
    if not plot.x and only_final:
        x = choose.number_for_x(all_keys) or next(iter(varying(all_keys)), x)
    elif columns.has_results and not (plot.x or plot.y or named.keys or columns.wants_tensors):
        x = choose.number_for_x(all_keys) or x
    if x in OVER_TRAINING and only_final:
        raise InputError(
            f"plot.y={only_final[0]}: it is measured only at the end, so plot.x must be a swept key."
        )
    return x


def _check_units(settings: Sequence[Setting], x: str, names: Sequence[str]) -> None:
    if "seconds" in (x, *names) and not are_timed_alike(settings):
        raise InputError(
            f"plot.{'x' if x == 'seconds' else 'y'}=seconds: some of these trials hold only a share of "
            "the time of those that trained together, so their seconds do not compare. Train them again."
        )
    if x in ("examples", "tokens") and not all(panels.per_step(setting, x) for setting in settings):
        cause = "a surface has none" if x == "examples" else "only a text has them"
        raise InputError(f"plot.x={x}: {cause}.")


def _panel(settings: Sequence[Setting], x: Quantity, y: Quantity, logs: Logs, parts: Sequence[str]) -> Panel:
    """Return a panel, with only the tensors whose names have one of these `parts`, if any are given."""
    is_of_curves = x.name in OVER_TRAINING
    panel = (panels.over_training if is_of_curves else panels.against_key)(settings, x, y, logs)
    if not (panel.lines or any(point.seeds for point in panel.points)):
        needs = "has logged it" if is_of_curves and x.name != "seconds" else "that has it is finished"
        raise InputError(f"plot.y={y.name}: there is nothing to draw, since no trial {needs}.")
    if not (y.by_tensor and parts):
        return panel
    found = [keys[TENSOR] for keys in panel.all_keys]
    for part in parts:
        if not any(part in tensor for tensor in found):
            raise InputError(f"{TENSOR}={shorten(part)}: it is part of none of {listed(found)}.")
    return panel.where(lambda keys: any(part in keys[TENSOR] for part in parts))


def _in_facets(whole: Sequence[Panel], facet: Sequence[str]) -> list[list[Panel]]:
    """Return a row for each of these panels, with a part of it for each value of the `facet` keys."""

    def part_of(panel: Panel, level: Keys) -> Panel:
        return replace(panel.where(lambda keys: only(keys, facet) == level), title=keys_label(level))

    rows = [(panel, choose.Levels(facet, panel.all_keys, with_blank=True)) for panel in whole]
    if (count := sum(len(levels) for _, levels in rows)) > limits.PLOT_PANELS:
        raise InputError(f"This plot has {count:,} panels, and the limit is {limits.PLOT_PANELS}.")
    return [[part_of(panel, level) for level in levels] for panel, levels in rows]


def _styles(all_keys: Sequence[Keys], channels: Channels, labels: list[str] | None) -> LineStyles:
    styles = LineStyles(all_keys, channels)
    if styles.dashes.are_numbers and len(styles.dashes) > choose.PLAIN_DASHES:
        styles = LineStyles(all_keys, replace(channels, dashes=(), weight=channels.dashes))
    if len(styles.dashes) > choose.MOST_DASHES:
        raise InputError(
            f"plot.style={channels.dashes[0]}: it has {len(styles.dashes):,} values, and there are "
            f"{choose.MOST_DASHES} styles. Use plot.color or plot.facet for it."
        )
    if labels and len(labels) != len(styles.color):
        raise InputError(
            f"plot.labels: expected {len(styles.color)}, one for each colour, and got {len(labels)}."
        )
    styles.color_labels = labels or styles.color_labels
    return styles
