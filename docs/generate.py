"""Rewrites the generated tables and figures of the docs. Run it with `make docs`."""

from pathlib import Path

from optrun import schedules
from optrun._config.catalogue import description_of
from optrun._config.compose import Composer
from optrun._figures import layout, style
from optrun._schema import presets

DOCS = Path(__file__).parent
FRAMEWORKS = ("mxnet_", "keras_", "tf_", "oneflow_", "paddle_", "mindspore_")


def core_names(group):
    return [name for name in presets.preset_names(group) if not name.startswith(FRAMEWORKS)]


def optimizer_table():
    yield "| Name | Class | Is |\n|---|---|---|"
    for name in core_names("optimizer"):
        preset = presets.load_preset("optimizer", name)
        yield f"| `{name}` | {preset['_class_']['name']} | {preset['_doc_']} |"


def schedule_table():
    yield "| Name | Rate after warmup |\n|---|---|"
    for name in core_names("scheduler"):
        entry = description_of(Composer(), "scheduler", name)
        formula = " ".join(entry.formula.split("\n\n")[0].split())
        yield f"| `{name}` | {formula if name == entry.target else entry.summary} |"


def updated_pages():
    for page, table in (("optimizers.md", optimizer_table), ("schedules.md", schedule_table)):
        before, rest = (DOCS / page).read_text(encoding="utf-8").split("<!-- generated -->")
        after = rest.split("<!-- end -->")[1]
        yield DOCS / page, "\n".join([f"{before}<!-- generated -->", *table(), f"<!-- end -->{after}"])


@style.styled
def gallery():
    names = core_names("scheduler")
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
