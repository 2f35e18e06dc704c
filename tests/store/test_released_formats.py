"""What release be80282 wrote still opens and continues. fixtures/make_format_1.py says what each case is."""

import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

from optrun import optim
from optrun._store.folder import RunFolder
from tests.support.folders import column, rows, summary, weights
from tests.support.paths import FIXTURES

ARCHIVE = FIXTURES / "format_1.zip"
FOLDERS = sorted(each.name for each in zipfile.Path(ARCHIVE, "interrupted/").iterdir())
OPTIMIZERS = sorted({each.stem for each in zipfile.Path(ARCHIVE, "library/").iterdir()})


@pytest.fixture(autouse=True)
def unpacked(empty_folder):
    shutil.unpack_archive(ARCHIVE)


def assert_same_table(path, expected_path):
    table, expected = rows(path), rows(expected_path)
    assert all(row.pop("tuning", "0") == "0" for row in table)
    assert [list(row) for row in table] == [list(row) for row in expected]
    for row, expected_row in zip(table, expected, strict=True):
        for name in row.keys() - {"seconds_per_step"}:
            if row[name] != expected_row[name]:  # another processor rounds differently
                assert float(row[name]) == pytest.approx(float(expected_row[name]), abs=1e-6), (path, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_an_interrupted_folder_ends_as_its_release_ended_it(cli, no_figures, in_process, name):
    resumed, expected = Path("interrupted", name), Path("finished", name)
    assert "start again" not in cli("resume", resumed).out
    for table in expected.rglob("*.csv"):
        assert_same_table(resumed / table.relative_to(expected), table)
    models = list(expected.rglob("model.pt"))
    assert models
    for model in models:
        trial = resumed / model.parent.relative_to(expected)
        torch.testing.assert_close(weights(trial), weights(model.parent), rtol=0, atol=1e-6)
        assert summary(trial).keys() == summary(model.parent).keys()
        assert summary(trial)["compiled"] is False


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_reports_finished_or_not(cli, no_figures, name):
    assert "Repeat" in cli("report", f"finished/{name}").out
    assert "interrupted" in cli("report", f"interrupted/{name}").out
    assert "finished already" in cli("resume", f"finished/{name}").out


@pytest.mark.slow
def test_a_half_finished_sweep_ends_as_its_trials_do_alone(cli):
    shutil.copytree(FIXTURES / "half_finished_format_1", "run")
    assert "2 completed, 2 interrupted" in cli("report", "run").out
    assert "start again" not in cli("resume", "run").out
    for number, trial in enumerate(RunFolder.open(Path("run")).plan.trials):
        cli(*trial.overrides, f"out={number}")
        for name in ("lr", "train_loss", "val_loss"):
            assert column(f"run/{number}/metrics.csv", name) == pytest.approx(
                column(f"{number}/metrics.csv", name), abs=1e-4
            )


def assert_continues(optimizer, scheduler, expected):
    params = optimizer.param_groups[0]["params"]
    for step in range(5, 10):
        for each in params:
            each.grad = (torch.arange(each.numel()).view_as(each) * (step + 1.0)).sin().to(each)
        optimizer.step()
        scheduler.step(1.0)
    torch.testing.assert_close(params, expected, rtol=0, atol=1e-6)
    assert optimizer.get_config()["exclude_from_weight_decay"] == ["bias"]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_dicts_continue(name):
    saved = torch.load(f"library/{name}.pt", weights_only=True)
    optimizer = optim.create(name, saved["weights"].items())
    scheduler = optim.LRScheduler(optimizer, "plateau", patience=1, factor=0.5, warmup_steps=2)
    optimizer.load_state_dict(saved["optimizer"])
    scheduler.load_state_dict(saved["scheduler"])
    assert_continues(optimizer, scheduler, saved["expected"])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_pickled_optimizer_and_scheduler_continue(name):
    optimizer, scheduler = pickle.loads(Path(f"library/{name}.pickle").read_bytes())
    assert_continues(optimizer, scheduler, torch.load(f"library/{name}.pt", weights_only=True)["expected"])
    optimizer.add_param_group({"params": [("extra.weight", torch.ones(2))]})
    assert optimizer.param_groups[1].keys() >= optimizer.defaults.keys()
