"""model=surface: a point descends a function of two numbers."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import rosen

from optrun._figures import paths
from optrun._problems.surface import LANDSCAPES
from optrun._store.reading import read_rows
from tests.support.folders import assert_same_results, column, rows, summary, weights
from tests.support.plans import stacks_in
from tests.support.tasks import OPTIMIZERS, WITH_HYPERBALL
from tests.support.trainers import capture_by_tracing, finish, trainer_for

SURFACE = ("workload=rosenbrock", "train.steps=20")
CODE = """
import math

import torch


def wavy(x, y):
    return torch.sin(3 * x) + (x - y) ** 2 + y.abs()


def branching(x, y):
    return x**2 + y**2 if x.item() < -1.9 else 2 * x**2 + y**2


def noisy(x, y):
    return (x + torch.randn(())) ** 2 + y**2


def partly_detached(x, y):
    return x**2 + math.sin(y)


def detached(x, y):
    return math.hypot(x, y)


def far_well(x, y):
    return x**2 - math.exp(-40 * (x - 9) ** 2)


def copied(x, y):
    return torch.tensor([x, y]).square().sum() + x


def of_one_point(point):
    return point.sum()


def single_precision(x, y):
    point = torch.stack([x, y])
    return point @ torch.tensor([[3.0, 1.0], [1.0, 2.0]]) @ point
"""


@pytest.fixture(autouse=True)
def my_surface(empty_folder, monkeypatch):
    Path("my_surface.py").write_text(CODE)
    # A function that branches or draws numbers is called once for each point of the map.
    monkeypatch.setattr(paths, "_GRID_POINTS", 40)


def path_in(folder):
    return np.array([column(f"{folder}/metrics.csv", name) for name in ("x", "y", "train_loss")]).T


def descend(function, start, make_optimizer, steps):
    point = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    optimizer, path = make_optimizer([point]), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := function(*point)).backward()
        path.append([*point.tolist(), value.item()])
        optimizer.step()
    return np.array(path), point.detach()


def test_paths_equal_torchs_in_float64(cli, no_figures):
    chosen = ("optimizer=adam,momentum", "only.momentum.optimizer.lr=1e-4", "train.precision=float64")
    cli("-m", "workload=rosenbrock", *chosen, "train.steps=600", "out=run")
    peers = (lambda p: torch.optim.Adam(p, 0.01), lambda p: torch.optim.SGD(p, 1e-4, momentum=0.9))
    for trial, peer in enumerate(peers):
        path, end = descend(lambda x, y: (1 - x) ** 2 + 100 * (y - x * x) ** 2, (-2, 2), peer, 600)
        np.testing.assert_allclose(path_in(f"run/{trial}"), path, rtol=1e-10)
        torch.testing.assert_close(weights(f"run/{trial}"), {"point": end}, rtol=1e-10, atol=0)
        assert summary(f"run/{trial}")["train_loss"] == pytest.approx(rosen(end.numpy()), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", LANDSCAPES)
def test_each_function_is_zero_at_its_minima_and_descends_from_its_start(cli, no_figures, name):
    landscape = LANDSCAPES[name]
    for x, y in landscape.minima:
        assert landscape.function(x, y) == pytest.approx(0, abs=1e-9)
    cli(*SURFACE, f"model.function={name}", "optimizer=sgd", "optimizer.lr=1e-4", "out=run")
    x, y, values = path_in("run").T
    assert (x[0], y[0]) == pytest.approx(landscape.start)
    assert values == pytest.approx(landscape.function(x, y), rel=1e-5)
    assert (np.diff(values) < 0).all()


@pytest.mark.slow
def test_every_optimizer_runs(cli, no_figures):
    cli("-m", *SURFACE, "optimizer=glob(*)", "out=run")
    statuses = {row["optimizer"]: row["status"] for row in rows("run/results.csv")}
    assert list(statuses) == sorted(OPTIMIZERS + WITH_HYPERBALL)
    assert set(statuses.values()) == {"completed", "diverged"}
    cli(*SURFACE, "optimizer=torch.optim.LBFGS", "optimizer.lr=1", "out=lbfgs")
    assert weights("lbfgs")["point"].tolist() == pytest.approx([1, 1], abs=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stacks"), [("wavy", 1), ("branching", 2)])
def test_a_users_function_equals_a_torch_loop(cli, no_figures, name, stacks):
    chosen = (f"model.function=my_surface.{name}", "model.start=[-2,0]", "train.precision=float64")
    cli("-m", *SURFACE, *chosen, "optimizer=adam", "optimizer.lr=0.01,0.03", "out=run")
    assert len(stacks_in("run")) == stacks
    exec(CODE, found := {})
    path, _ = descend(found[name], (-2, 0), lambda p: torch.optim.Adam(p, 0.03), 20)
    np.testing.assert_allclose(path_in("run/1"), path, rtol=1e-9)


@pytest.mark.slow
def test_noise_has_its_spread_and_follows_the_seed(cli, no_figures, interrupted):
    noisy = ("workload=rosenbrock", "model.function=quadratic", "model.noise=3", "train.steps=3000")
    noisy += ("optimizer=sgd", "optimizer.lr=0.01", "train.precision=float64", "train.checkpoint_every=700")
    cli("-m", *noisy, "seed=0,1", "out=run")
    noises = []
    for trial in "01":
        points = path_in(f"run/{trial}")[:, :2]
        noises.append(-np.diff(points, axis=0) / 0.01 - points[:-1] * [2, 20])
    assert np.cov(np.hstack(noises).T) == pytest.approx(9 * np.eye(4), abs=0.7)
    interrupted(*noisy, "seed=1", "out=alone")
    cli("resume", "alone")
    np.testing.assert_allclose(path_in("alone"), path_in("run/1"), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_graphed_step_equals_the_eager_one(monkeypatch, precision):
    capture_by_tracing(monkeypatch)
    chosen = ("model.function=rastrigin", "model.noise=1", "seed=0,1", f"train.precision={precision}")
    logs = []
    for graphed in (False, True):
        trainer = trainer_for(*SURFACE, *chosen, "train.log_norms=true", graphed=graphed)
        finish(trainer)
        assert not trainer.runner.note
        logs.append(np.genfromtxt(trainer.progress.rows[1].splitlines(), delimiter=","))
    np.testing.assert_allclose(*logs, rtol=1e-3)


def test_an_edited_function_is_refused(interrupted, refused, cli, no_figures):
    chosen = (*SURFACE, "model.function=my_surface.noisy", "train.checkpoint_every=5")
    cli(*chosen, "out=straight")
    interrupted(*chosen, "out=run")
    Path("my_surface.py").write_text(CODE.replace("3 * x", "4 * x"))
    assert "(my_surface.py) has changed" in refused("resume", "run")
    Path("my_surface.py").write_text(CODE)
    cli("resume", "run")
    assert_same_results("straight", "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model=surface", "Add data=none"),
        ("data=none", "Choose a data set, or model=surface"),
        ("workload=rosenbrock model=torch.nn.Linear", "Choose a data set"),
        ("workload=rosenbrock model.function=rosenbrok", "Did you mean rosenbrock?"),
        ("workload=rosenbrock model.start=[1,2,3]", "cannot have 3 items"),
        ("workload=rosenbrock model.noise=-1", "0 or more"),
        ("workload=rosenbrock data.seed=1", "no such key"),
        ("workload=rosenbrock train.loss=mse", "its own loss"),
        ("workload=rosenbrock train.epochs=3", "needs a data set"),
        ("workload=rosenbrock rank_by=val_loss", "only its value"),
        ("workload=rosenbrock scheduler=plateau", "Set scheduler.monitor=train_loss"),
        ("workload=rosenbrock model.function=my_surface.partly_detached", "not math.sin"),
        ("workload=rosenbrock model.function=my_surface.far_well", "a part of its value has no gradient"),
        ("workload=rosenbrock model.function=my_surface.copied", "a part of its value has no gradient"),
        ("workload=rosenbrock model.function=my_surface.detached", "and gives a float"),
        ("workload=rosenbrock model.function=my_surface.of_one_point", "as in f(x, y)"),
    ],
)
def test_what_does_not_fit_is_refused(refused, arguments, expected):
    assert expected in refused(*arguments.split())


@pytest.fixture
def drawn(monkeypatch):
    """The terrains of each figure of paths."""
    figures, draw = [], paths.draw_terrains
    monkeypatch.setattr(paths, "draw_terrains", lambda *given: figures.append(given[0]) or draw(*given))
    return figures


@pytest.mark.slow
def test_the_figure_holds_the_logged_paths_over_the_function(cli, drawn):
    chosen = ("optimizer=adam,sgd", "model.function=beale,my_surface.branching", "model.start=[-2,5]")
    cli("-m", *SURFACE, *chosen, "out=run")
    assert Path("run/paths.png").read_bytes().startswith(b"\x89PNG")
    [[beale, own]] = drawn
    assert [path.has_diverged for path in beale.paths] == [False, True]
    for terrain, trial, function in (
        (beale, 0, LANDSCAPES["beale"].function),
        (own, 1, lambda x, y: 2 * x**2 + y**2),
    ):
        points = terrain.paths[0].points
        np.testing.assert_array_equal(points, path_in(f"run/{trial}")[:, :2])
        assert ((terrain.corners[0] < points) & (points < terrain.corners[1])).all()
        (_, bottom), (right, _) = terrain.corners
        assert terrain.heights[0, -1] == pytest.approx(function(right, bottom))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wavy", "single_precision"])
def test_a_report_draws_a_users_function_without_importing_it(cli, drawn, name):
    cli(*SURFACE, f"model.function=my_surface.{name}", "out=run")
    Path("my_surface.py").unlink()
    del sys.modules["my_surface"]
    cli("report", "run")
    assert Path("run/report-paths.pdf").exists()
    [[at_the_end], [reported]] = drawn
    np.testing.assert_array_equal(at_the_end.heights, reported.heights)
    assert np.isfinite(reported.heights).all()


def test_a_long_path_keeps_its_first_steps_and_its_end():
    Path("log.csv").write_text("step,x\n" + "".join(f"{step},{step}\n" for step in range(200_002)))
    kept = read_rows(Path("log.csv"), ["x"], in_full=100)[:, 0].tolist()
    assert kept[:102] == [*range(101), 102]
    assert kept[-1] == 200_001 and len(kept) < 700


def test_a_falling_value_below_zero_stays_in_its_panel(cli, saved):
    cli(*SURFACE, "model.function=saddle", "optimizer=sgd", "out=run")
    low, high = saved["curves.png"].axes[0].get_ylim()
    assert low < min(column("run/metrics.csv", "train_loss")) < 0 < 1 < high


COMPARE = ("compare", *SURFACE, "search.trials=4", "compare.seeds=3", "out=run")


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["lion", "torch.optim.RMSprop"])
def test_where_seeds_change_nothing_a_comparison_ranks_by_the_values(cli, no_figures, rival):
    candidates = (f"optimizer=adam,{rival},sgd", "only.sgd.optimizer.lr=interval(1,2)")
    assert "95% interval over tunings" in cli(*COMPARE, *candidates, "out=three").out
    result = cli(*COMPARE, *candidates, "compare.tunings=1")
    assert "Seeds change nothing" in result.out and "±" not in result.out
    assert "sgd: no tuning trial completed" in result.out
    table = rows("run/comparison.csv")
    assert [row["verdict"] for row in table] == ["best", "worse", "worse"]
    assert [row["p_value"] for row in table] == [""] * 3
    trials = [row for row in rows("run/results.csv") if row["optimizer"] == table[0]["optimizer"]]
    # Betas that differ within a stack are float32, and those of the final run are not.
    best = min(float(row["train_loss"]) for row in trials if row["phase"] == "tune")
    assert float(table[0]["mean"]) == pytest.approx(best, rel=1e-4)
    assert float(table[-1]["mean"]) == rosen([-2, 2])


@pytest.mark.slow
def test_equal_values_are_inconclusive(cli, no_figures):
    cli(*COMPARE, "optimizer=adam,adamw", "optimizer.weight_decay=0")
    assert [row["verdict"] for row in rows("run/comparison.csv")] == ["inconclusive"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("chance", ["model.noise=50", "model.function=my_surface.noisy"])
def test_with_noise_a_comparison_has_intervals(cli, no_figures, chance):
    assert "Seeds change nothing" not in cli(*COMPARE, "optimizer=adam,lamb", chance).out
    assert all(float(row["ci_low"]) < float(row["ci_high"]) for row in rows("run/comparison.csv"))


def test_values_of_different_problems_are_not_compared(refused):
    assert "compare.by=model.function" in refused(*COMPARE, "model.function=beale,saddle")
    assert "separate commands" in refused(
        *COMPARE, "model=surface,mlp", "data=none,blobs", "search.zip=[model,data]"
    )


def test_a_start_that_is_not_finite_is_not_blamed_on_the_rate(cli):
    assert "not finite from the start" in cli(*SURFACE, "model.start=[1e30,0]", status=1).out


def test_a_title_names_no_data_for_a_surface(cli, no_figures):
    assert ": surface\n" in cli("workload=rosenbrock", "train.steps=2").out
    both = cli("-m", "workload=rosenbrock,mnist1d", "train.steps=2", "scheduler=constant").out
    assert "surface, mlp on mnist1d (2 trials" in both
