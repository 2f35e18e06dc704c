"""What a chart draws, as CSV."""

import math
from typing import Any

from optrun._analysis.keys import keys_in
from optrun._base.text import show, to_csv
from optrun._figures.chart import Chart
from optrun._figures.points import OVER_TRAINING


def to_csv_text(chart: Chart) -> str:
    """A row for each setting and x, with columns for each y."""
    rows: dict[str, dict[str, Any]] = {}
    keys: list[Any] = []
    for panel in (each for row in chart.rows for each in row):
        names = {"y": panel.y, "low": f"{panel.y}_low", "high": f"{panel.y}_high", "limit": "2/lr"}
        names |= {name: name for name in ("seeds", "diverged", "collapsed")}
        for point in panel.points.to_dict("records"):
            place = point["keys"] | {
                panel.x: _as_logged(point["x"]) if panel.x in OVER_TRAINING else point["x"]
            }
            row = rows.setdefault(show(list(place.items())), dict(place))
            row |= {name: point[column] for column, name in names.items() if column in point}
            keys.append(place)
    header = keys_in([*keys, *rows.values()])
    return to_csv([header, *([_cell(row.get(name)) for name in header] for row in rows.values())])


def _as_logged(x: float) -> float:
    return int(x) if float(x).is_integer() else x


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
