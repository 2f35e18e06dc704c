"""Draws schedules as bars in the terminal."""

from collections.abc import Sequence

from rich.text import Text

from optrun._cli import terminal
from optrun._figures.schedule_curves import FollowedSchedule

_BARS = " ▁▂▃▄▅▆▇█"
_LEVELS = len(_BARS) - 1  # in one row
_COLORS = ("blue", "red", "green", "magenta", "yellow", "cyan")


def preview(curves: Sequence[FollowedSchedule]) -> None:
    """Print the rates of each curve, all on one scale."""
    height = 3 if len(curves) <= 5 else 1
    peak = max(curve.rates.max() for curve in curves) or 1
    longest = max(len(curve.rates) for curve in curves)
    label_width = min(30, max(len(curve.label) for curve in curves))
    width = max(10, min(60, terminal.out.width - label_width - 28))
    steps = [column * longest // width for column in range(width)]
    for index, curve in enumerate(curves):
        rates = [curve.rates[step] for step in steps if step < len(curve.rates)]
        levels = [max(1, round(rate / peak * height * _LEVELS)) for rate in rates]
        for row in reversed(range(height)):
            bars = "".join(_BARS[min(max(level - row * _LEVELS, 0), _LEVELS)] for level in levels)
            label = "" if row else curve.label[:label_width]
            ends = "" if row else f" peak {curve.rates.max():.3g}, end {curve.rates[-1]:.3g}"
            colored = terminal.plain(f"{bars:<{width}}", _COLORS[index % len(_COLORS)])
            line = Text.assemble(terminal.plain(f"{label:<{label_width}} "), colored, (ends, "dim"))
            terminal.out.print(line, soft_wrap=True)
        for key, values in curve.varied.items():
            ends = f"starts at {values[0]:.4g} and ends at {values[-1]:.4g}"
            within = f"within {values.min():.4g} to {values.max():.4g}"
            terminal.say(f"{'':<{label_width}} {key} {ends}, {within}", "dim")
