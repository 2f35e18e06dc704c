"""A sweep's scores against the rate, with a line for each width and a ring around its best."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from optrun._analysis.keys import RATE
from optrun._analysis.transfer import Family
from optrun._figures.channels import Channels, Quantity
from optrun._figures.chart import Chart, Event, Mark
from optrun._figures.drawing import draw
from optrun._figures.labels import keys_label
from optrun._figures.line_styles import LineStyles
from optrun._figures.panels import Logs, about_seeds, against_key, with_scales
from optrun._schema.metrics import Metric


def figure_of_transfer(families: Sequence[Family], metric: Metric) -> Figure | None:
    """Draw a panel for each family."""
    if not families:
        return None
    everything = [setting for family in families for same in family.by_width for setting in same]
    drawn = dict(zip(everything, with_scales(everything, metric), strict=True))
    x, y, panels = Quantity(RATE, scale="log"), Quantity(metric.name), []
    for family in families:
        settings = [drawn[setting] for same in family.by_width for setting in same]
        panel = against_key(settings, x, y, Logs(points=1))
        panel.title, panel.joined_by = keys_label(family.keys), [family.width_key]
        for best in family.best:
            panel.marks.append(
                Mark(Event.BEST_RATE, drawn[best].keys, [best.keys[RATE]], [best.mean(metric)])
            )
        panels.append(panel)
    styles = LineStyles([setting.keys for setting in everything], Channels(color=(families[0].width_key,)))
    return draw(Chart([panels], styles, notes=about_seeds(panels, everything)))
