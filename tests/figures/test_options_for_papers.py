"""The limits, labels, notes, units and fonts of `optrun plot`."""

import shutil
from pathlib import Path

import pytest
from matplotlib.font_manager import fontManager

from optrun._cli.main import main
from optrun._figures import style
from optrun._store.folder import RunFolder
from tests.support.figures import words_in
from tests.support.folders import column
from tests.support.paths import FIXTURES
from tests.support.tasks import TINY, TINY_GPT


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "sweep"
    keys = ("optimizer=sgd,adam", "optimizer.lr=0.01,0.1,0.3", "train.accumulate=2")
    assert main(["-m", *TINY, *keys, f"out={folder}"]) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("source", ["sweep plot.y=train_loss", "sweep plot.x=lr plot.y=val_loss", "cosine"])
def test_limits_and_labels(cli, saved, sweep, source):
    Path("sweep").symlink_to(sweep)
    limits = ("plot.xlim=[0.05,10]", "plot.ylim=[null,7]")
    cli(
        "plot",
        *source.split(),
        *limits,
        "plot.xlabel=Updates",
        "plot.ylabel=Loss, in nats (mean)",
        "out=a.png",
    )
    [axes] = saved["a.png"].axes
    assert axes.get_xlim() == (0.05, 10) and axes.get_ylim()[0] < 2 and axes.get_ylim()[1] == 7
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Updates", "Loss, in nats (mean)")


def test_the_y_axis_follows_a_zoom(cli, saved, sweep):
    cli("plot", sweep / "4", "plot.y=train_loss", "plot.xlim=[15,null]", "out=a.png")
    losses = column(sweep / "4" / "metrics.csv", "train_loss")
    assert max(losses[15:]) < saved["a.png"].axes[0].get_ylim()[1] < losses[0]


def test_a_limit_of_zero_makes_a_chosen_scale_linear(cli, saved, sweep):
    cli("plot", sweep, "plot.y=train_loss", "plot.ylim=[0,2]", "out=a.png")
    assert saved["a.png"].axes[0].get_yscale() == "linear" and saved["a.png"].axes[0].get_ylim() == (0, 2)


def test_without_its_note_a_figure_still_prints_it(cli, saved, sweep):
    said = cli("plot", sweep, "plot.y=val_loss", "plot.note=false", "out=a.png").out
    assert "Best by validation loss" in said and not words_in(saved["a.png"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plot.xlim=[3,1]", "The first must be below the second"),
        ("plot.ylim=3", "expected [LOW,HIGH]"),
        ("plot.ylim=[a,3]", "expected [LOW,HIGH]"),
        ("plot.y=val_loss plot.yscale=log plot.ylim=[0,1]", "must be above 0"),
        ("plot.y=val_loss plot.ylim=[1000,null]", "val_loss lies between"),
        ("plot.y=val_accuracy plot.ylim=[80,100]", "0.9 for 90%"),
        ("plot.x=optimizer plot.xlim=[0,1]", "shows the names of optimizer"),
        ("plot.x=tokens", "only a text has them"),
    ],
)
def test_refusals(refused, sweep, words, message):
    assert message in refused("plot", sweep, *words.split(), "out=new/a.png")


def test_examples_count_accumulated_batches(cli, sweep):
    cli("plot", sweep / "0", "plot.x=examples", "plot.y=train_loss", "out=a.csv")
    assert column("a.csv", "examples") == [2 * 32 * step for step in range(1, 21)]


def test_tokens_count_each_windows_context(cli, no_figures):
    cli("-m", *TINY_GPT, "train.steps=2", "data.context=4,6", "out=run")
    cli("plot", "run", "plot.x=tokens", "plot.y=train_loss", "out=a.csv")
    assert column("a.csv", "tokens") == [16, 32, 24, 48]


def test_a_surface_has_no_examples(cli, refused, no_figures):
    cli("workload=rosenbrock", "train.steps=2", "out=run")
    assert "a surface has none" in refused("plot", "run", "plot.x=examples")


def test_folders_of_the_first_release_count_their_examples(cli):
    shutil.unpack_archive(FIXTURES / "format_1.zip")
    for folder in Path("finished").iterdir():
        cli("plot", folder, "plot.x=examples", "plot.y=train_loss", "out=examples.csv")
        cli("plot", folder, "plot.x=step", "plot.y=train_loss", "out=steps.csv")
        steps = column("steps.csv", "step")
        batch_size = RunFolder.open(folder).plan.trials[0].config["train"]["batch_size"]
        assert column("examples.csv", "examples") == [batch_size * (step + 1) for step in steps]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_character_that_the_font_lacks_is_drawn_with_another_or_named(cli, monkeypatch):
    figures, save = [], style.save
    monkeypatch.setattr(style, "save", lambda figure, path: figures.append(figure) or save(figure, path))
    # matplotlib ships a font that has this letter.
    said = cli("plot", "cosine", "plot.title=\N{MATHEMATICAL SCRIPT CAPITAL A}", "out=a.png").out
    assert "No installed font" not in said and len(figures[0].texts[0].get_fontfamily()) == 2
    monkeypatch.setattr(
        fontManager, "ttflist", [font for font in fontManager.ttflist if font.name == "DejaVu Sans"]
    )
    said = cli("plot", "cosine", "plot.title=学习率", "plot.labels=['余弦']", "out=a.pdf").out
    assert said.count("No installed font") == 1
