"""optrun plot, without a folder"""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

from rich.text import Text

from optrun._base.errors import InputError
from optrun._base.text import to_csv
from optrun._cli import terminal
from optrun._cli.plot_files import check_out, write_plot
from optrun._config.request import Arguments, read_request
from optrun._figures.schedule_curves import drafts_to_plot, schedule_curves
from optrun._figures.schedules import Drawn, schedule_figure
from optrun._schema import presets
from optrun._store import runs
from optrun._store.runs import check_not_an_input, new_default_folder
from optrun._user_code.inputs import files_in
from optrun._user_code.watching import Watch

_FOR_RESULTS = ("plot.x", "plot.y", "plot.color", "plot.style", "plot.facet", "plot.xscale")
_BARS = "▁▂▃▄▅▆▇█"


def main(flags: Namespace) -> int:
    with Watch().active() as watch:
        return _plot(flags, watch)


def _plot(flags: Namespace, watch: Watch) -> int:
    request = read_request(Arguments(flags.words, True, flags.config_dir, flags.config_name))
    drafts = drafts_to_plot(request)
    request.refuse(("compare", "cluster", "reuse", "search.method"), "a plot")
    request.refuse(_FOR_RESULTS, "schedules. For results, name their folder: optrun plot DIR")
    request.refuse_idle_search()
    out, settings = request.out(drafts[0]), request.settings.plot
    if out:
        check_out(out, [runs.named(settings.metrics)] if settings.metrics else [])
    try:
        curves = schedule_curves(request, drafts)
    except presets.UserCodeError as error:
        raise InputError(str(error)) from error
    out = out or new_default_folder() / "schedules.png"
    check_not_an_input(out, map(Path, files_in(watch.take_inputs())))
    figure = partial(schedule_figure, curves, settings.yscale or "linear", settings.title or "")
    write_plot(out, settings.size, figure, table=partial(_as_csv, curves))
    _preview(curves)
    terminal.say(str(out), label="Output: ")
    return 0


def _as_csv(curves: Sequence[Drawn]) -> str:
    columns = [(each.label, each.rates) for each in curves]
    columns += [(f"{each.label} {key}", x.tolist()) for each in curves for key, x in each.varied.items()]
    names, values = zip(*columns, strict=True)
    return to_csv([["step", *names], *zip_longest(range(max(map(len, values))), *values)])


def _preview(curves: Sequence[Drawn]) -> None:
    """Bars of each curve, on one scale."""
    height = 3 if len(curves) <= 5 else 1
    peak = max(max(each.rates) for each in curves) or 1
    longest = max(len(each.rates) for each in curves)
    label_width = min(30, max(len(each.label) for each in curves))
    width = max(10, min(60, terminal.out.width - label_width - 28))
    for index, curve in enumerate(curves):
        steps = [step for column in range(width) if (step := column * longest // width) < len(curve.rates)]
        levels = [max(1, round(curve.rates[step] / peak * height * len(_BARS))) for step in steps]
        for row in reversed(range(height)):
            bars = "".join(
                (" " + _BARS)[min(max(level - row * len(_BARS), 0), len(_BARS))] for level in levels
            )
            label = "" if row else curve.label[:label_width]
            ends = "" if row else f" peak {max(curve.rates):.3g}, end {curve.rates[-1]:.3g}"
            color = ("blue", "red", "green", "magenta", "yellow", "cyan")[index % 6]
            line = Text.assemble(
                terminal.plain(f"{label:<{label_width}} "),
                terminal.plain(f"{bars:<{width}}", color),
                (ends, "dim"),
            )
            terminal.out.print(line, soft_wrap=True)
        for key, x in curve.varied.items():
            ends = f"starts at {x[0]:.4g} and ends at {x[-1]:.4g}, within {x.min():.4g} to {x.max():.4g}"
            terminal.say(f"{'':<{label_width}} {key} {ends}", "dim")
    if any(each.metric_title.startswith("Demonstration") for each in curves):
        terminal.say(
            "Plateau follows a demonstration metric. For a real one: plot.metrics=DIR/metrics.csv", "dim"
        )
