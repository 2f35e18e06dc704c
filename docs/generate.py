"""Rewrites the generated tables and figures of the docs. Run it with `make docs`."""

from pathlib import Path

from optrun import schedules
from optrun._config.catalogue import entry_of
from optrun._config.compose import Composer
from optrun._figures import layout, style
from optrun._rules.shared import SHARED
from optrun._schema import presets
from optrun._schema.options import options_of
from optrun._spec.assignment import spell
from optrun.schedules._schedule import _Floor, _Warmup

DOCS = Path(__file__).parent
FRAMEWORKS = ("mxnet_", "keras_", "tf_", "oneflow_", "paddle_", "mindspore_")


def names_of(group):
    return sorted(presets.preset_names(group), key=lambda name: (name.startswith(FRAMEWORKS), name))


def settings(name, group, entry, shared):
    """A core preset's own options, and whatever any preset changes."""
    preset = presets.load_preset(group, name)
    keys = [
        key for key in entry.values if key in preset or not (name.startswith(FRAMEWORKS) or key in shared)
    ]
    return ", ".join(f"`{key}={spell(entry.values[key])}`" for key in keys if key != "lr")


def optimizer_table():
    yield "| Name | Class | Is | Rule | lr | Options |\n|---|---|---|---|---|---|"
    for name in names_of("optimizer"):
        entry = entry_of(Composer(), "optimizer", name)
        class_name = presets.load_preset("optimizer", name).get("_class_", {}).get("name", "")
        options = settings(name, "optimizer", entry, (*SHARED, "vary"))
        lr = entry.values["lr"]
        yield f"| `{name}` | {class_name} | {entry.summary} | {entry.target} | {lr:g} | {options} |"


def schedule_table():
    yield "| Name | Is | Rate after warmup | Options |\n|---|---|---|---|"
    for name in names_of("scheduler"):
        entry = entry_of(Composer(), "scheduler", name)
        formula = (
            " ".join(entry.formula.split("\n\n")[0].split())
            if name == entry.target
            else f"As `{entry.target}`"
        )
        options = settings(name, "scheduler", entry, {**options_of(_Warmup), **options_of(_Floor)})
        yield f"| `{name}` | {entry.summary} | {formula} | {options} |"


def updated_pages():
    for page, table in (("optimizers.md", optimizer_table), ("schedules.md", schedule_table)):
        before, rest = (DOCS / page).read_text(encoding="utf-8").split("<!-- generated -->")
        after = rest.split("<!-- end -->")[1]
        yield DOCS / page, "\n".join([f"{before}<!-- generated -->", *table(), f"<!-- end -->{after}"])


@style.styled
def gallery():
    names = [name for name in names_of("scheduler") if not name.startswith(FRAMEWORKS)]
    figure, panels = layout.grid_of(len(names), 5, (2.1, 1.35))
    for axes, name in zip(panels, names, strict=True):
        rate = schedules.create(name, None if name in ("piecewise", "table") else 0.01, total_steps=2000)
        for step in range(99, 2000, 100):
            rate.observe(step, max(0, 600 - step) + 1)  # a metric that stops improving
        axes.plot(
            [rate(step) for step in range(6 if name == "table" else 2000)],
            color=style.COLORS[0],
            drawstyle="steps-post",
        )
        axes.set(title=name, xticks=[], yticks=[], ylim=(-0.0004, 0.0105))
    return figure


if __name__ == "__main__":
    for path, text in updated_pages():
        path.write_text(text, encoding="utf-8")
    style.save(gallery(), DOCS / "figures" / "schedules.png")
