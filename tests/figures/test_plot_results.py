"""`optrun plot DIR`. What it draws is read from `out=drawn.csv`."""

import shutil
from pathlib import Path

import pytest

import optrun
from optrun._cli.main import main
from tests.support.figures import legend_of, panels_in, words_in, y_labels
from tests.support.folders import column, probed, summary
from tests.support.paths import FIXTURES
from tests.support.tasks import TINY

SWEEP = ("optimizer=sgd,adam", "optimizer.lr=0.003,0.03,0.3", "optimizer.weight_decay=0,0.5", "seed=0,1")
KEYS = ["optimizer", "optimizer.lr", "optimizer.weight_decay"]
COMPARE = ("optimizer=sgd,adam", "compare.baseline=sgd", "search.trials=10", "compare.seeds=2")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root, probes = (
        tmp_path_factory.mktemp("trained"),
        ("train.probes=[norms,sharpness]", "train.probe_every=10"),
    )
    assert main(["-m", *TINY, *SWEEP, *probes, "rank_by=val_loss", f"out={root / 'sweep'}"]) == 0
    assert main(["compare", *TINY, *COMPARE, f"out={root / 'verdict'}"]) == 0
    return root


@pytest.fixture(autouse=True)
def folders(empty_folder, trained):
    for folder in trained.iterdir():
        Path(folder.name).symlink_to(folder)


def final_losses():
    return optrun.load("sweep").trials.groupby(KEYS).val_loss.agg(["mean", "min", "max"])


@pytest.mark.slow
def test_final_values_against_a_key_with_their_range_over_seeds(drawn):
    roles = ("plot.x=optimizer.lr", "plot.color=optimizer", "plot.facet=optimizer.weight_decay")
    table = drawn("sweep", "plot.y=val_loss", *roles).set_index(KEYS).sort_index()
    assert table[["val_loss", "val_loss_low", "val_loss_high"]].to_numpy() == pytest.approx(
        final_losses().to_numpy()
    )
    assert set(table.seeds) == {2}


def test_another_key_is_taken_at_its_best_and_never_by_the_test_split(cli, drawn, saved):
    table = drawn("sweep", "plot.x=weight_decay", "plot.y=test_loss", "plot.color=optimizer")
    best = final_losses()["mean"].groupby(["optimizer", "optimizer.weight_decay"]).idxmin()
    assert sorted(map(tuple, table[KEYS].to_numpy())) == sorted(best)
    cli("plot", "sweep", "plot.x=lr", "plot.color=optimizer", "out=a.png")
    assert "by validation loss" in words_in(saved["a.png"]) and "weight_decay" in words_in(saved["a.png"])


def test_curves_are_the_mean_of_the_best_settings_seeds(drawn):
    table = drawn("sweep", "plot.y=[val_loss,lr]", "plot.color=optimizer").query("optimizer == 'adam'")
    _, lr, decay = final_losses()["mean"][["adam"]].idxmin()
    logged = optrun.load("sweep").metrics.set_index(KEYS).sort_index().loc["adam", lr, decay]
    assert table.step.tolist() == list(range(20)) and set(table.lr) == {lr}
    assert table.val_loss.tolist() == pytest.approx(logged.groupby("step").val_loss.mean().tolist())


def test_seconds_are_steps_at_the_trials_pace(drawn):
    table = drawn("sweep/0", "plot.x=seconds", "plot.y=train_loss")
    assert table.seconds.iloc[-1] == pytest.approx(summary("sweep/0")["seconds"])
    assert table.train_loss.tolist() == pytest.approx(column("sweep/0/metrics.csv", "train_loss"))


def test_probes_by_tensor_and_against_a_key(drawn):
    first = ("optimizer=sgd", "weight_decay=0", "seed=0")
    table = drawn("sweep", *first, "lr=3e-3", "plot.y=[update_norm,sharpness]", "tensor=bias")
    found, last = probed("sweep/0"), table.query("step == 19").set_index("tensor")
    assert last.update_norm.dropna().to_dict() == {
        x: found[19, "update_norm", x] for x in ("0.bias", "2.bias")
    }
    assert last["2/lr"].dropna().tolist() == [2 / 0.003]
    table = drawn("sweep", *first, "plot.x=lr", "plot.y=sharpness")
    assert table.sharpness.tolist() == [probed(f"sweep/{trial}")[19, "sharpness", ""] for trial in (0, 4, 8)]


def test_colour_style_and_facet_show_their_keys(cli, saved):
    roles = (
        "plot.color=lr",
        "plot.style=optimizer",
        "plot.facet=weight_decay",
        "plot.labels=[low,$mid$,high]",
    )
    looks = ("plot.xscale=log", "plot.yscale=linear", "plot.title=Loss, <b>at $1</b>")
    cli("plot", "sweep", "plot.y=train_loss,val_loss", *roles, *looks, "out=a.svg")
    figure = saved["a.svg"]
    assert [axes.get_title("left") for axes in figure.axes] == ["Weight decay 0", "Weight decay 0.5"] * 2
    assert legend_of(figure) == ["low", "$mid$", "high", "SGD", "Adam"]
    assert words_in(figure).startswith("Loss, <b>at $1</b>")
    for axes in figure.axes:
        assert (axes.get_xscale(), axes.get_yscale(), len(axes.collections)) == ("log", "linear", 6)
        assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == 6
    assert figure.axes[0].get_ylim() == figure.axes[1].get_ylim()


@pytest.mark.parametrize(
    ("words", "x", "ys", "legend"),
    [
        (["sweep"], "Learning rate", ["Validation loss", ""], ["SGD", "Adam"]),
        (["sweep/0"], "Step", ["Training loss", "Validation loss", "Sharpness"], ["2/lr"]),
        (["sweep", "plot.y=val_loss"], "Step", ["Validation loss"], ["SGD", "Adam"]),
        (["sweep", "plot.y=val_loss", "plot.color=null"], "Step", ["Validation loss"], []),
        (["sweep", "plot.y=test_loss"], "Learning rate", ["Test loss", ""], ["SGD", "Adam"]),
        (["sweep/0", "plot.color=tensor"], "Step", ["Update over weight"], ["0.weight", "0.bias"]),
        (["verdict", "plot.x=lr"], "Learning rate", ["Validation accuracy"], ["SGD", "Adam"]),
    ],
)
def test_what_is_not_named_is_chosen(cli, saved, words, x, ys, legend):
    cli("plot", *words)
    figure = saved["plot.png"]
    assert (panels_in(figure)[-1].get_xlabel(), y_labels(figure), legend_of(figure)[:2]) == (x, ys, legend)


def test_a_comparison_shows_the_phase_that_fits(drawn):
    trials = optrun.load("verdict").trials
    finals = trials.query("phase == 'final'").groupby("optimizer").val_accuracy.mean().to_dict()
    curves = drawn("verdict").query("step == 19")
    assert curves.set_index("optimizer").val_accuracy.to_dict() == pytest.approx(finals)
    budgets = drawn("verdict", "plot.x=train.steps").set_index(["train.steps", "optimizer"]).val_accuracy
    assert list(budgets.index.levels[0]) == [5, 10, 20] and budgets[20].to_dict() == pytest.approx(finals)
    tuning = drawn("verdict", "plot.x=optimizer.lr")
    assert len(tuning) == 2 * 3 * 10 and set(tuning.seeds) <= {0, 1}
    assert len(drawn("verdict", "phase=final", "plot.color=seed", "plot.y=val_loss").seed.unique()) == 3 * 2
    assert set(drawn("verdict", "plot.color=tuning", "plot.y=val_loss").seeds) == {2}


def test_sampled_points_are_not_joined(cli, saved):
    assert "also differ in weight_decay" in cli("plot", "verdict", "plot.x=lr").out
    assert all(line.get_linestyle() == "None" for line in saved["plot.png"].axes[0].lines)


def test_problems_are_never_ranked_against_each_other(cli, drawn, no_figures):
    cli("-m", "data=blobs,regression", "optimizer=sgd,adam", "train.steps=2", "out=run")
    assert len(drawn("run", "plot.color=optimizer").groupby(["data", "optimizer"])) == 4


def test_several_folders_are_named_by_what_differs_and_pool_their_seeds(cli, drawn, no_figures):
    for name, words in {"a": ["seed=1"], "b": [], "c": ["optimizer=lion"]}.items():
        cli(*TINY, *words, f"out={name}")
    assert drawn("a", "b", "c").groupby("optimizer").seeds.max().to_dict() == {"adamw": 2, "lion": 1}
    assert list(drawn("a", "b", "plot.color=folder").folder.unique()) == ["a", "b"]


def test_folders_of_edited_code_are_kept_apart(cli, drawn, no_figures):
    for name in ("before", "after"):
        Path("my_rate.py").write_text(f"def rate(step):\n    return 1  # {name}\n")
        cli(*TINY, "scheduler=my_rate.rate", f"out={name}")
    assert list(drawn("before", "after").folder.unique()) == ["before", "after"]


@pytest.mark.slow
def test_diverged_and_unfinished_trials_are_pointed_out(cli, interrupted, refused, saved):
    task = ("-m", *TINY, "optimizer=sgd", "optimizer.lr=0.01,0.1,1e20", "train.checkpoint_every=5")
    cli(*task, "out=done")
    cli("plot", "done")
    assert "diverged" in legend_of(saved["plot.png"])
    interrupted(*task, "out=cut")
    assert "Unfinished trials: 2" in cli("plot", "cut").out
    assert "no trial that has it is finished" in refused("plot", "cut", "plot.x=lr")


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_each_type_of_file(cli, suffix, start):
    cli("plot", "sweep", f"out=new/a.{suffix}")
    assert Path(f"new/a.{suffix}").read_bytes().startswith(start)


@pytest.mark.slow
def test_every_folder_of_the_first_release_is_drawn(cli, saved):
    shutil.unpack_archive(FIXTURES / "format_1.zip")
    for folder in (*Path("finished").iterdir(), *Path("interrupted").iterdir()):
        cli("plot", folder)
        assert any(axes.has_data() for axes in saved.pop("plot.png").axes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            "plot.y=val_los",
            "Did you mean val_loss? There are: lr, train_loss, val_loss, val_accuracy, sharpness",
        ),
        ("plot.y=noise_scale", "Train with train.probes=[noise]"),
        (
            "plot.x=width",
            "step, seconds, examples, tokens, optimizer, optimizer.lr, optimizer.weight_decay, seed.",
        ),
        ("plot.facet=step", "There are: tensor, optimizer,"),
        ("plot.x=step plot.y=test_loss", "only at the end"),
        ("plot.y=val_loss plot.color=tensor", "These have: update_ratio, grad_norm"),
        ("plot.y=grad_norm plot.color=lr plot.style=seed plot.facet=optimizer", "each tensor has one"),
        ("plot.y=grad_norm tensor=head", "part of none of 0.weight"),
        ("plot.colour=lr", "Did you mean plot.color?"),
        ("plot.labels=[one]", "expected 2"),
        ("optimizer=lion", "There are: sgd, adam."),
        ("train.steps=5", "not swept"),
        ("out=a.jpg", "ends in .png"),
        ("out=sweep/results.csv", "keeps its results"),
        ("out=sweep/3/metrics.csv", "keeps its results"),
        ("nowhere", "no such folder"),
    ],
)
def test_refusals(refused, words, message):
    assert message in refused("plot", "sweep", *words.split())


def test_keys_for_results_are_refused_without_a_folder(refused):
    assert "optrun plot DIR" in refused("plot", "plot.y=val_loss")


def test_seeds_that_are_selected_still_become_a_band(drawn):
    assert set(drawn("sweep", "seed=0,1").seeds) == {2}


@pytest.mark.parametrize(("phase", "x"), [("tune", "optimizer.lr"), ("final", "step"), ("budget", "step")])
def test_a_phase_can_be_selected(drawn, phase, x):
    table = drawn("verdict", f"phase={phase}")
    assert x in table and table.seeds.max() == (1 if phase == "tune" else 3 * 2)


def test_a_zipped_key_is_named_and_its_points_are_joined(cli, saved):
    zipped = (
        "optimizer.lr=0.01,0.02,0.03",
        "train.batch_size=8,16,24",
        "search.zip=[optimizer.lr,train.batch_size]",
    )
    cli("-m", *TINY, *zipped, "out=run")
    assert "also differ in batch_size" in cli("plot", "run").out
    assert [len(line.get_xdata()) for line in saved["plot.png"].axes[0].lines] == [3]
