"""optrun plot DIR"""

from argparse import Namespace
from functools import partial

from optrun._analysis.keys import TENSOR
from optrun._base.errors import InputError
from optrun._cli.plot_files import check_out, write_plot
from optrun._cli.terminal import say
from optrun._cli.words import folders_and_values, path_in, plot_settings, values_in
from optrun._figures.chart import draw
from optrun._figures.chart_table import to_csv_text
from optrun._figures.requested import Wish, chart_for
from optrun._figures.selection import Selection
from optrun._schema.settings import TOP
from optrun._store.damage import about_damaged_logs
from optrun._store.runs import inputs_of


def main(flags: Namespace) -> int:
    if flags.config_dir or flags.config_name:
        raise InputError(
            "optrun plot DIR reads only the folder, so it takes no --config-dir or --config-name."
        )
    folders, values = folders_and_values("plot", flags.words)
    out = path_in(values.pop("out")) if "out" in values else folders[0].path / "plot.png"
    check_out(out, inputs_of(folders))
    typed = {key: values.pop(key) for key in list(values) if key.startswith("plot.")}
    if "plot.metrics" in typed:
        raise InputError("plot.metrics has no effect on results. To choose what is drawn, use plot.y.")
    wish = Wish(
        plot=plot_settings(typed),
        typed=list(typed),
        tensors=values.pop(TENSOR).split(",") if TENSOR in values else [],
        rank_by=TOP["rank_by"].check("rank_by", values.pop("rank_by")) if "rank_by" in values else None,
    )
    if warning := about_damaged_logs(folders):
        say(warning, "yellow")
    selection = Selection(folders)
    for key, text in values.items():
        selection.keep(key, values_in(key, text))
    chart = chart_for(selection, wish)
    write_plot(out, wish.plot.size, partial(draw, chart), partial(to_csv_text, chart))
    for note in chart.notes:
        say(note)
    say(str(out), label="Output: ")
    return 0
