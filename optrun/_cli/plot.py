"""optrun plot: draws the results in folders, or without a folder, schedules."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from optrun._analysis.keys import TENSOR
from optrun._base.errors import InputError
from optrun._base.files import replace_file
from optrun._cli.terminal import say
from optrun._cli.words import FIGURE_TYPES, folders_and_values, is_folder, path_in, plot_settings, values_in
from optrun._figures import style
from optrun._figures.chart import Chart
from optrun._figures.drawing import draw
from optrun._schema.presets import UserCodeError
from optrun._schema.settings import TOP, Plot
from optrun._store import runs
from optrun._user_code.inputs import files_in
from optrun._user_code.watching import Watch

_FILE_TYPES = (*FIGURE_TYPES, ".csv")
_FOR_RESULTS = ("plot.x", "plot.y", "plot.color", "plot.style", "plot.facet", "plot.xscale")


def main(flags: Namespace) -> int:
    # Hydra deletes a key with ~KEY, and a path may begin with ~/.
    bare = [word for word in flags.words if is_folder(word) and (word[:1] != "~" or "/" in word)]
    if bare and not _are_schedules(bare, flags):
        out = _plot_results(flags)
    else:
        if bare:
            flags.words = [f"scheduler={','.join(bare)}", *(word for word in flags.words if word not in bare)]
        with Watch().active() as watch:
            out = _plot_schedules(flags, watch)
    say(str(out), label="Output: ")
    return 0


def _are_schedules(bare: list[str], flags: Namespace) -> bool:
    """Return whether the words name schedules, even if some are mistyped. A folder of the same name wins."""
    if any(word == runs.LATEST or "/" in word or Path(word).exists() for word in bare):
        return False
    if any(word.startswith("scheduler=") for word in flags.words):
        return False
    from optrun._config import other_names
    from optrun._config.compose import Composer

    choices = Composer(flags.config_dir).choices("scheduler")
    names = [name for word in bare for name in word.split(",")]
    return any(name.lower() in choices or other_names.hint_for("scheduler", name) for name in names)


def _plot_results(flags: Namespace) -> Path:
    from optrun._figures.requested import PlotRequest, chart_for
    from optrun._figures.selection import SelectedTrials

    if flags.config_dir or flags.config_name:
        raise InputError(
            "optrun plot DIR reads only the folder, so it takes no --config-dir or --config-name."
        )
    folders, values = folders_and_values("plot", flags.words)
    out = path_in(values.pop("out")) if "out" in values else folders[0].path / "plot.png"
    _check_out(out, runs.inputs_of(folders))
    typed = {key: values.pop(key) for key in list(values) if key.startswith("plot.")}
    if "plot.metrics" in typed:
        raise InputError("plot.metrics has no effect on results. To choose what is drawn, use plot.y.")
    tensors = values.pop(TENSOR).split(",") if TENSOR in values else []
    rank_by = TOP["rank_by"].check("rank_by", values.pop("rank_by")) if "rank_by" in values else None
    request = PlotRequest(plot_settings(typed), list(typed), tensors, rank_by)
    selected = SelectedTrials(folders)
    for key, text in values.items():
        selected.keep(key, values_in(key, text))
    chart = chart_for(selected, request)
    _write(out, chart, request.plot, chart.to_csv)
    return out


def _plot_schedules(flags: Namespace, watch: Watch) -> Path:
    from optrun._cli.plot_preview import preview
    from optrun._config.arguments import Arguments, read_request
    from optrun._figures.schedule_curves import chart_of, csv_of, drafts_to_plot, follow_schedules

    request = read_request(Arguments(flags.words, True, flags.config_dir, flags.config_name))
    drafts = drafts_to_plot(request)
    request.refuse(("compare", "cluster", "reuse", "search.method", "search.branch"), "a plot")
    request.refuse(_FOR_RESULTS, "schedules. For results, name their folder: optrun plot DIR")
    request.refuse_idle_search()
    out, plot = request.out(drafts[0]), request.settings.plot
    if out:
        _check_out(out, [runs.named(plot.metrics)] if plot.metrics else [])
    try:
        curves = follow_schedules(request, drafts)
    except UserCodeError as error:
        raise InputError(str(error)) from error
    chart, out = chart_of(curves, plot), out or runs.new_default_folder() / "schedules.png"
    runs.check_not_an_input(out, map(Path, files_in(watch.take_inputs())))
    _write(out, chart, plot, partial(csv_of, curves))
    preview(curves)
    if not plot.metrics and any(curve.observed for curve in curves):
        say("Plateau follows a demonstration metric. For a real one: plot.metrics=DIR/metrics.csv", "dim")
    return out


def _check_out(out: Path, inputs: Iterable[Path]) -> None:
    if out.suffix.lower() not in _FILE_TYPES or out.is_dir():
        raise InputError(f"out={out}: expected a file that ends in {', '.join(_FILE_TYPES)}.")
    runs.check_not_a_record(out)
    runs.check_not_an_input(out, inputs)
    if out.suffix.lower() == ".csv" and out.is_file() and not _may_be_a_plots_table(out):
        raise InputError(
            f"out={out}: it holds a table that no plot wrote, which may be data. Choose another."
        )


def _may_be_a_plots_table(path: Path) -> bool:
    """Tell by its header. A table of schedules starts with the step, and one of results has a band."""
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.readline().rstrip().split(",")
    has_band = "seeds" in header and any(name.endswith("_low") for name in header)
    return header == [""] or header[0] == "step" or has_band


def _write(out: Path, chart: Chart, plot: Plot, table: Callable[[], str]) -> None:
    """Write the figure or its table, and print the notes."""
    with style.at_size(plot.size):
        figure = None if out.suffix.lower() == ".csv" else draw(chart, plot.note)
        out.parent.mkdir(parents=True, exist_ok=True)
        if figure:
            style.save(figure, out)
        else:
            replace_file(out, table())
    for note in chart.notes:
        say(note)
    if figure and (missing := style.missing_characters(figure)):
        say(f"No installed font has these characters, so they are drawn as boxes: {missing[:20]}", "yellow")
    if figure and plot.size and plot.size[1:] and (height := figure.get_figheight()) > plot.size[1]:
        say(f"The panels and the legend need more room, so the figure is {height:.1f} inches high.", "yellow")
