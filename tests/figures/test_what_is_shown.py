"""No figure drops a candidate, a seed or a value in silence, or ranks across scales."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import pytest
from matplotlib.colors import to_hex

import optrun
from optrun._cli.main import main
from optrun._figures import standard, style
from tests.support.figures import legend_of, panels_in, ticks_of, words_in
from tests.support.folders import summary
from tests.support.tasks import TINY

CANDIDATES = ("optimizer=sgd,adam", "scheduler=constant,cosine", "train.batch_size=8,16")
NAMING = ["optimizer", "scheduler", "train.batch_size"]
UNSTABLE = ("data=regression", "model.hidden=[8]", "optimizer=sgd", "train.steps=60")
FOLDERS = {
    "verdict": (
        *("compare", *TINY, "train.steps=4", *CANDIDATES),
        *("compare.by=train.batch_size", "search.trials=2", "compare.seeds=2"),
    ),
    "rival": ("-m", *TINY, "train.steps=4", "train.batch_size=8", "optimizer=adam", "optimizer.lr=0.1,0.3"),
    "unstable": ("-m", *UNSTABLE, "optimizer.lr=0.8,0.1", "seed=range(6)"),
    "losses": (
        *("-m", *TINY, "train.loss=cross_entropy,mse", "rank_by=val_loss", "train.probes=[norms]"),
        *("optimizer.lr=0.001,0.01,0.1", "optimizer.weight_decay=0,0.01,0.1,1,10,100"),
    ),
    "clipped": ("-m", *TINY, "train.steps=2", "optimizer.clip_norm=1,null,0.1,0.01"),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(style, "save", lambda *arguments: None)
        for name, words in FOLDERS.items():
            assert main([*words, f"out={root / name}"]) == 0
    return root


@pytest.fixture(autouse=True)
def folders(empty_folder, trained):
    for folder in trained.iterdir():
        Path(folder.name).symlink_to(folder)


def looks_in(axes):
    return [(to_hex(line.get_color()), line.get_linestyle()) for line in axes.lines]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "",
        "plot.color=null",
        "plot.color=optimizer",
        "plot.facet=scheduler plot.style=null plot.color=null",
        "plot.color=batch_size plot.style=null plot.facet=null",
        "rival",
        "rival plot.color=optimizer",
    ],
)
def test_every_candidate_is_drawn_on_its_fresh_seeds_and_looks_unlike_the_others(cli, drawn, saved, words):
    finals = optrun.load("verdict").trials.query("phase == 'final'").groupby(NAMING).val_loss.mean()
    ends = drawn("verdict", "plot.y=val_loss", *words.split()).query("step == 3 and seeds == 6")
    assert ends.set_index(NAMING).val_loss.to_dict() == pytest.approx(finals.to_dict())
    cli("plot", "verdict", "plot.y=val_loss", *words.split(), "out=a.png")
    looks = list(map(looks_in, saved["a.png"].axes))
    assert all(len(set(own)) == len(own) for own in looks)
    assert sum(map(len, looks)) == 8 + ("rival" in words)


def test_settings_that_lack_what_is_drawn_are_named(cli):
    said = cli("plot", "clipped", "unstable", "plot.y=val_accuracy", "plot.color=folder", "out=a.csv").out
    assert "No val_accuracy against step for regression, unstable." in said


def test_the_best_is_chosen_on_each_scale_and_scales_share_no_axis(cli, drawn, saved):
    trials = optrun.load("losses").trials
    best = trials.groupby(["train.loss", "optimizer.lr"]).val_loss.min().to_dict()
    for words in ([], ["plot.facet=null"], ["plot.color=train.loss"]):
        table = drawn("losses", "plot.x=lr", *words).set_index(["train.loss", "optimizer.lr"])
        assert table.val_loss.to_dict() == pytest.approx(best)
    cli("plot", "losses", "plot.x=lr", "out=a.png")
    first, second = saved["a.png"].axes
    assert first.get_title("left") == "Loss: cross_entropy" and first.get_ylim() != second.get_ylim()
    assert "do not compare" in cli("plot", "losses", "plot.color=train.loss", "out=a.png").out


@pytest.mark.slow
def test_the_standard_figures_keep_scales_apart(cli, saved, monkeypatch):
    monkeypatch.setattr(style, "render", lambda *arguments: b"")
    cli("report", "losses", "out=page.html")
    trials = optrun.load("losses").trials.groupby("train.loss")
    best = trials.val_loss.min().tolist()
    curves = [axes for axes in panels_in(saved["page-curves.pdf"]) if axes.get_ylabel() == "Validation loss"]
    black = [line for axes in curves for line in axes.lines if line.get_color() == "black"]
    assert [line.get_ydata()[-1] for line in black] == pytest.approx(best)
    assert [axes.lines[0].get_ydata()[-1] for axes in saved["page-budget.pdf"].axes] == pytest.approx(best)
    maps = panels_in(saved["page-heatmap.pdf"])
    assert [axes.collections[0].norm.vmin for axes in maps] == pytest.approx(best)
    titles = [axes.get_title("left") for axes in panels_in(saved["page-tensors.pdf"])[:2]]
    assert "cross_entropy" in titles[0] and "mse" in titles[1]


def test_the_order_of_the_folders_changes_nothing_that_is_drawn(cli, drawn, no_figures):
    cli("-m", *TINY, "optimizer.lr=0.01,0.1", "seed=0,1", "out=a")
    cli("-m", *TINY, "optimizer.lr=0.1,0.3", "seed=1,2", "out=b")
    # Both have the same results, since no gradient is this large.
    cli("-m", *TINY, "optimizer.lr=0.1", "optimizer.clip_norm=1e6,1e7", "seed=0,1,2", "out=c")
    tables = [drawn(*order, "plot.x=lr", "plot.y=val_loss") for order in permutations("abc")]
    tables = [table.sort_index(axis=1).sort_values("optimizer.lr", ignore_index=True) for table in tables]
    assert all(table.equals(tables[0]) for table in tables)
    pooled = optrun.load("a", "b").trials.drop_duplicates(["optimizer.lr", "seed"]).groupby("optimizer.lr")
    columns = ["val_loss", "val_loss_low", "val_loss_high", "seeds"]
    expected = pooled.val_loss.agg(["mean", "min", "max", "count"]).to_numpy()
    assert tables[0][columns].to_numpy() == pytest.approx(expected)


def test_a_seed_that_diverged_is_marked_where_it_did_and_counted(cli, saved):
    results = [summary(f"unstable/{trial}") for trial in range(6)]
    last_steps = [result["steps"] - 1 for result in results if result["status"] == "diverged"]
    assert 0 < len(last_steps) < 6
    cli("plot", "unstable", "plot.y=val_loss", "plot.color=lr", "out=a.png")
    cli("report", "unstable", "out=page.html")
    for figure in (saved["a.png"], saved["page-curves.pdf"]):
        [marks] = [line for line in figure.axes[0].lines if line.get_marker() == "x"]
        assert list(marks.get_xdata()) == last_steps and legend_of(figure)[-1] == "diverged"
        assert f"{6 - len(last_steps)} to 6 seeds" in words_in(figure)
        assert f"Diverged trials: {len(last_steps)} of 12." in words_in(figure)


@pytest.mark.parametrize(("status", "word"), [("failed", "failed"), ("interrupted", "unfinished")])
def test_a_seed_that_stopped_is_marked_too(cli, saved, status, word):
    shutil.copytree("unstable", "cut")
    Path("cut/7/summary.json").write_text(json.dumps({"format": 2, "status": status, "steps": 30}))
    log = Path("cut/7/metrics.csv")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:31]))
    said = cli("plot", "cut", "lr=0.1", "plot.y=train_loss", "out=a.png").out
    assert "5 to 6 seeds" in said and f"{word.capitalize()} trials: 1 of 6." in said
    assert list(saved["a.png"].axes[0].lines[-1].get_xdata()) == [29] and legend_of(saved["a.png"]) == [word]


@pytest.mark.slow
def test_the_standard_figure_says_what_it_has_no_room_for(cli, saved, monkeypatch):
    monkeypatch.setattr(standard, "_MOST_SEEDS", 3)
    monkeypatch.setattr(standard, "_MOST_SETTINGS", 1)
    cli("report", "unstable", "out=page.html")
    assert "only the first 3 seeds" in words_in(saved["page-curves.pdf"])
    assert "6 seeds" not in words_in(saved["page-curves.pdf"])
    cli("report", "clipped", "out=page.html")
    figure = saved["page-curves.pdf"]
    assert f"those of {len(figure.axes[0].lines)} of 4 settings" in words_in(figure)


@pytest.mark.parametrize(
    ("words", "scale", "label", "count"),
    [
        ("losses plot.x=weight_decay", "log", "0", 6),
        ("clipped", "log", "null", 4),
        ("clipped plot.xscale=linear", "linear", "null", 4),
    ],
)
def test_a_value_that_the_scale_lacks_gets_a_place_of_its_own(cli, saved, words, scale, label, count):
    cli("plot", *words.split(), "out=a.png")
    axes = saved["a.png"].axes[0]
    places = sorted(axes.collections[-1].get_offsets()[:, 0])
    assert axes.get_xscale() == scale and len(set(places)) == count
    assert ticks_of(axes.xaxis)[label] == places[0]


def test_a_zero_gets_a_colour_of_its_own_beside_a_logarithmic_bar(cli, saved):
    decays = ",".join(str(10.0**power) for power in range(-10, 1))
    cli("-m", *TINY, "train.steps=2", f"optimizer.weight_decay=0,{decays}")
    figure = saved["curves.png"]
    assert legend_of(figure) == ["Weight decay 0"] and figure.axes[-1].get_yscale() == "log"
    assert len(set(looks_in(figure.axes[0]))) == 12


def test_values_below_a_logarithmic_axis_get_a_note(cli, saved):
    said = cli("plot", "scheduler=table", "scheduler.values=[1,0.1,0]", "plot.yscale=log", "out=a.png").out
    assert "cannot show 0" in said and "cannot show 0" in words_in(saved["a.png"])


@pytest.mark.parametrize("axes", ["plot.x=seconds", "plot.x=lr plot.y=seconds"])
def test_shares_of_the_time_of_unlike_stacks_are_refused(refused, axes):
    shutil.copytree("rival", "old")
    for trial, among in enumerate((1, 8)):
        Path(f"old/{trial}/summary.json").write_text(
            json.dumps(summary(f"old/{trial}") | {"timed_among": among})
        )
    assert "seconds do not compare" in refused("plot", "old", *axes.split(), "plot.color=lr")


def test_the_accuracy_of_a_trial_that_learns_is_not_cut_off(cli, saved):
    many_classes = ("data.classes=100", "data.features=20", "data.noise=0.1", "model.hidden=[64]")
    cli("-m", *TINY, *many_classes, "train.steps=200", "optimizer.lr=1e-7,0.03", "out=run")
    cli("plot", "run", "plot.x=step", "plot.y=val_accuracy", "plot.color=optimizer.lr")
    [axes] = panels_in(saved["plot.png"])
    assert 0.5 < max(line.get_ydata().max() for line in axes.lines) <= axes.get_ylim()[1]


def test_a_curve_that_lies_wholly_above_the_axis_gets_a_note(cli, saved):
    cli(
        "-m",
        *TINY,
        "data.noise=0.1",
        "optimizer.lr=1e-7,0.1",
        "train.steps=400",
        "train.eval_every=100",
        "out=run",
    )
    printed = cli("plot", "run", "plot.x=step", "plot.y=val_loss", "plot.color=optimizer.lr")
    assert "some curves lie above the axis" in printed.out + printed.err
