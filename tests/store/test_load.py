"""`optrun.load`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import optrun
from tests.support.folders import column, probed, rows, summary
from tests.support.paths import FIXTURES
from tests.support.tasks import TINY

pytestmark = pytest.mark.usefixtures("no_figures")


def test_the_frames_hold_what_the_files_do(cli):
    sweep = ("optimizer=sgd,adam", "model.hidden=[4],[4,4]", "only.sgd.optimizer.lr=0.1,1e30")
    cli("-m", *TINY, *sweep, "train.probes=[norms,sharpness]", "train.probe_every=10", "out=run")
    results = optrun.load("run")
    table = pd.read_csv("run/results.csv")
    pd.testing.assert_frame_equal(results.trials[table.columns], table)
    assert "diverged" in set(table.status) and results.trials.seconds[5] == summary("run/5")["seconds"]
    keys = ["trial", "model.hidden", "optimizer", "optimizer.lr", "seed"]
    assert sorted(results.metrics.columns[:5]) == sorted(results.probes.columns[:5]) == sorted(keys)
    for trial, logged in results.metrics.groupby("trial"):
        assert logged.lr.tolist() == column(f"run/{trial}/metrics.csv", "lr")
        assert set(logged["model.hidden"]) == {table["model.hidden"][trial]}
    own = results.probes.query("trial == 5")
    assert own.set_index(["step", "name", "tensor"]).value.to_dict() == probed("run/5")


def test_a_run_without_probes_has_an_empty_frame_of_them(cli):
    cli(*TINY)
    results = optrun.load("latest")
    assert results.trials.trial.tolist() == [0] and results.metrics.step.tolist() == list(range(20))
    assert results.probes.empty and list(results.probes) == [
        "trial",
        "seed",
        "step",
        "name",
        "tensor",
        "value",
    ]


def test_several_folders_get_the_keys_in_which_they_differ(cli):
    cli(*TINY, "optimizer=lion", "train.log_norms=true", "out=a")
    cli("-m", *TINY, "optimizer.lr=0.1,0.2", "out=b")
    results = optrun.load("a", Path("b"))
    found = results.trials[["folder", "trial", "optimizer", "optimizer.lr"]].to_numpy().tolist()
    lr = column("a/metrics.csv", "lr")[0]
    assert found == [["a", 0, "lion", lr], ["b", 0, "adamw", 0.1], ["b", 1, "adamw", 0.2]]
    assert results.metrics.groupby("folder").grad_norm.count().to_dict() == {"a": 20, "b": 0}


def test_a_log_that_is_being_written_or_is_damaged_gives_its_whole_rows(cli):
    cli("-m", *TINY, "seed=0,1,2,3", "out=run")
    logs = [Path(f"run/{trial}/metrics.csv") for trial in range(4)]
    lines = logs[0].read_bytes().splitlines(keepends=True)
    logs[0].write_bytes(b"".join(lines)[:-5])
    logs[1].write_bytes(b"".join([*lines[:3], b"2,0.\0\0\0,1,,\n", b"oops\n", *lines[5:]]))
    logs[2].write_bytes(b"")
    logs[3].unlink()
    with pytest.warns(UserWarning, match=r"run/0/metrics.csv \(and 3 more\) is lost"):
        metrics = optrun.load("run").metrics
    assert metrics.groupby("trial").size().to_dict() == {0: 19, 1: 18}
    assert (metrics.step.dtype, metrics.train_loss.dtype) == ("int64", "float64")


@pytest.mark.slow
def test_every_folder_of_the_first_release_loads_without_torch():
    shutil.unpack_archive(FIXTURES / "format_1.zip")
    folders = [*Path("finished").iterdir(), *Path("interrupted").iterdir()]
    for folder in folders:
        results = optrun.load(folder)
        assert len(results.metrics) == sum(len(rows(each)) for each in folder.rglob("metrics.csv")) > 0
        assert ("interrupted" in set(results.trials.status)) == (folder.parent.name == "interrupted")
    assert {"tune", "final"} <= set(optrun.load(*folders).metrics.phase)
    program = (
        f"import optrun, sys; optrun.load({str(folders[0])!r}).metrics; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_folder_without_a_run_is_named():
    with pytest.raises(ValueError, match="nowhere: there is no such folder"):
        optrun.load("nowhere")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["metrics.csv", "probes.csv"])
@pytest.mark.parametrize(("old", "new"), [(",", ";"), ("step,", "My results\nstep,"), ("step,", "Step,")])
def test_a_log_that_was_saved_in_another_form_is_named_and_repaired(cli, name, old, new):
    cli("-m", *TINY, "seed=0,1", "train.probes=norms", "out=run")
    log = Path("run/1", name)
    log.write_text((before := log.read_text()).replace(old, new))
    with pytest.warns(UserWarning, match=name):
        optrun.load("run")
    assert name in cli("plot", "run").out and name in cli("export", "run").out
    cli("resume", "run")
    assert log.read_text() == before


def test_a_swept_null_is_a_group_of_its_own(cli):
    cli("-m", *TINY, "optimizer.clip_norm=null,0.1,1", "out=run")
    results = optrun.load("run")
    assert results.trials.groupby("optimizer.clip_norm").size().to_dict() == {"null": 1, 0.1: 1, 1: 1}
    assert results.metrics.groupby("optimizer.clip_norm").size().to_dict() == {"null": 20, 0.1: 20, 1: 20}
    assert [row["optimizer.clip_norm"] for row in rows("run/results.csv")] == ["null", "0.1", "1"]
