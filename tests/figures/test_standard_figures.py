"""The standard figures, and the layout of any figure."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_hex

from optrun._figures import style
from optrun._figures.labels import keys_label, optimizer_name, value_label
from tests.support.figures import legend_of, panels_in, words_in, y_labels
from tests.support.folders import probed, rows
from tests.support.tasks import TINY, TINY_GPT

LOSSES = ["Training loss", "Validation loss"]


@pytest.mark.parametrize(
    ("task", "panels"),
    [
        ((), [*LOSSES, "Validation accuracy"]),
        (("scheduler=cosine", "rank_by=val_loss"), ["Learning rate", *LOSSES]),
        (("optimizer.vary.beta1=step/40", "data.val_fraction=0"), ["Training loss", "Beta1"]),
    ],
)
def test_a_run_has_a_panel_for_what_changes(cli, saved, task, panels):
    cli(*TINY, *task)
    assert list(saved) == ["curves.png"] and y_labels(saved["curves.png"]) == panels


@pytest.mark.slow
@pytest.mark.parametrize(
    "sweep",
    [
        ("optimizer=sgd,adam", "scheduler=cosine,linear,constant", "optimizer.lr=0.001,0.01,0.1"),
        ("optimizer=sgd,adam", "optimizer.lr=range(0.01,0.1,0.01)"),
        ("optimizer.beta1=range(0.1,0.7,0.1)", "optimizer.lr=range(0.01,0.07,0.01)"),
        ("model.activation=relu,tanh,gelu,silu,sigmoid,elu", "scheduler=cosine,linear,constant,wsd,step"),
    ],
)
def test_no_two_settings_of_a_sweep_look_alike(cli, saved, sweep):
    cli("-m", *TINY, "train.steps=10", *sweep, "out=run")
    lines = next(axes for axes in saved["curves.png"].axes if axes.get_ylabel() == "Training loss").lines
    looks = {
        (to_hex(line.get_color()), line.get_linewidth(), str(line._unscaled_dash_pattern)) for line in lines
    }
    assert len(looks) == len(lines) == len(rows("run/results.csv"))


@pytest.mark.slow
def test_a_heat_map_keeps_optimizers_apart(cli, saved):
    sweep = ("optimizer=sgd,adam", "optimizer.lr=0.01,0.1", "optimizer.weight_decay=0,1", "rank_by=val_loss")
    cli("-m", *TINY, *sweep, "out=run")
    cli("report", "run")
    maps = {axes.get_title("left"): axes for axes in panels_in(saved["report-heatmap.pdf"])}
    assert list(maps) == ["SGD", "Adam"]
    for name, axes in maps.items():
        losses = [
            float(row["val_loss"]) for row in rows("run/results.csv") if row["optimizer"] == name.lower()
        ]
        assert axes.collections[0].get_array().T.ravel().tolist() == losses


@pytest.mark.slow
def test_a_heat_map_says_what_its_cells_are_the_best_of(cli, saved):
    sweep = ("optimizer.lr=0.01,0.1,0.3", "optimizer.weight_decay=0,1,2", "optimizer.beta1=0.5,0.9")
    cli("-m", *TINY, "train.steps=2", *sweep, "out=run")
    cli("report", "run")
    assert "at its best optimizer.beta1" in words_in(saved["report-heatmap.pdf"])


@pytest.mark.slow
def test_the_report_draws_what_was_probed(cli, saved):
    probes = ("train.probes=[norms,sharpness,noise]", "train.probe_every=10", "train.probe_examples=300")
    cli(*TINY, "optimizer=sgd", "optimizer.lr=0.05", *probes, "out=run")
    cli("report", "run")
    assert {"probes.png", "tensors.png"} < saved.keys()
    whole, tensors, found = saved["report-probes.pdf"], saved["report-tensors.pdf"], probed("run")
    assert y_labels(whole) == ["Sharpness", "Noise scale"] and legend_of(whole) == ["2/lr"]
    sharpness, limit = (line.get_ydata().tolist() for line in whole.axes[0].lines)
    assert sharpness == [found[step, "sharpness", ""] for step in (9, 19)] and limit == [40, 40]
    assert y_labels(tensors) == ["Update over weight", "Gradient norm", "Update norm", "Weight norm"]
    for name, line in zip(legend_of(tensors), tensors.axes[0].lines, strict=True):
        assert line.get_ydata()[-1] == found[19, "update_norm", name] / found[19, "weight_norm", name]


@pytest.mark.parametrize(
    "other",
    [
        "optimizer.momentum=0.5",
        "optimizer.clip_norm=1",
        "optimizer=adam",
        "optimizer.sam_rho=0.1",
        "optimizer.hyperball=[weight]",
    ],
)
def test_only_plain_sgd_gets_the_line_of_its_stability(cli, saved, other):
    cli(*TINY, "optimizer=sgd", other, "train.steps=2", "train.probes=sharpness")
    assert len(saved["probes.png"].axes[0].lines) == 1


def test_arithmetic_is_labelled_without_its_marks():
    assert (
        value_label("optimizer.lr_multipliers", "[[role:hidden,${eval:32/${model.hidden[0]}}]]")
        == "[[role:hidden,32/model.hidden[0]]]"
    )


@pytest.mark.parametrize(
    ("keys", "label"),
    [
        ({"optimizer": "adamw", "optimizer.weight_decay": 0.1}, "AdamW, Weight decay 0.1"),
        ({"optimizer": "my_rules.mine", "train.batch_size": 8}, "my_rules.mine, Batch size 8"),
        ({"model.activation": "relu", "data.seed": 1}, "Activation: relu, Data seed 1"),
    ],
)
def test_keys_get_readable_names(keys, label):
    assert keys_label(keys) == label


def assert_fits(figure):
    """Nothing is cut off or covers anything else, and the panels keep a useful size."""
    style.styled(figure.draw_without_rendering)()
    parts = [*figure.axes, *figure.subfigs[0].legends, *(text for text in figure.texts if text.get_text())]
    boxes = [part.get_tightbbox().padded(-1) for part in parts]
    for part, box in zip(parts, boxes, strict=True):
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), part
    for (part, box), (other, other_box) in combinations(zip(parts, boxes, strict=True), 2):
        assert not box.overlaps(other_box), (part, other)
    for axes in panels_in(figure):
        assert np.min(axes.bbox.size) / figure.dpi > 0.4
        low, high = axes.get_xlim()
        ticks = [
            tick.get_window_extent()
            for tick in axes.get_xticklabels()
            if low <= tick.get_position()[0] <= high
        ]
        is_upright = all(tick.get_rotation() == 0 for tick in axes.get_xticklabels())
        assert not (is_upright and any(first.overlaps(second) for first, second in combinations(ticks, 2)))


@pytest.mark.slow
def test_every_figure_fits_the_column_of_a_paper(cli, saved):
    sweep = (
        "optimizer=adamw,muon",
        "optimizer.lr=0.001,0.01,0.1",
        "model.width=4,8,16",
        "train.probes=norms",
    )
    cli("-m", *TINY_GPT, "train.steps=4", *sweep, "out=sweep")
    rivals = ("optimizer=adam,schedule_free", "workload=rosenbrock,teacher", "compare.baseline=adam")
    cli("compare", *rivals, "search.trials=3", "compare.seeds=2", "train.steps=8", "out=verdict")
    saved.clear()
    cli("report", "sweep", "verdict", "plot.size=3.3")
    title = "plot.title=A title that is much too long for one line of so narrow a figure"
    cli("plot", "scheduler=cosine,wsd,plateau,warmup_cosine", title, "plot.size=[3.3,3]", "out=schedules.pdf")
    cli("plot", "sweep", title, "plot.size=[3.3,2.2]", "out=facets.pdf")
    cli("plot", "sweep", "plot.y=update_norm", "plot.size=[3.3,2.8]", "out=tensors.pdf")
    cli("plot", "verdict", "plot.y=train_loss", "plot.size=3.3", "out=workloads.pdf")
    nulls = ("optimizer.clip_norm=null,0.01,0.1,1", "optimizer.weight_decay=0,0.001,0.01,0.1")
    cli("-m", *TINY, "train.steps=2", *nulls, "out=nulls")
    del saved["curves.png"]
    cli("plot", "nulls", "plot.x=weight_decay", "plot.facet=clip_norm", "plot.size=3.3", "out=zero.pdf")
    cli("plot", "nulls", "plot.x=clip_norm", "plot.facet=weight_decay", "plot.size=3.3", "out=null.pdf")
    assert saved["facets.pdf"].get_size_inches().tolist() == [3.3, 2.2]
    with style.at_size([3.3]):
        for figure in saved.values():
            assert figure.get_figwidth() == 3.3
            assert_fits(figure)


def test_a_figure_too_low_for_its_legend_grows_and_says_so(cli, saved):
    said = cli("plot", "optimizer.lr=range(1,11)", "plot.size=[3.3,2]", "out=low.png").out
    assert f"the figure is {saved['low.png'].get_figheight():.1f} inches high" in said


def test_a_report_names_the_command_that_writes_one_figure(cli, refused, no_figures):
    cli(*TINY, "out=run")
    assert "optrun plot run out=fig.pdf" in refused("report", "run", "out=fig.pdf")


def test_the_title_over_paths_names_only_what_they_show(cli, saved):
    cli("-m", "workload=teacher,rosenbrock", "train.steps=4", "train.compile=false", "out=run")
    title = saved["paths.png"].get_suptitle()
    assert title.endswith(": surface") and "teacher" not in title


def test_an_optimizer_is_labelled_with_the_capitals_of_its_class():
    presets = ("adamw", "kl_soap_h", "schedule_free", "mxnet_adam", "my_opt.even_muon")
    expected = ["AdamW", "KL-SOAP-H", "Schedule-Free", "mxnet_adam", "my_opt.even_muon"]
    assert [optimizer_name(preset) for preset in presets] == expected
