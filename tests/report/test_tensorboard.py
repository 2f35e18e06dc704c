"""`optrun export`, read back by TensorBoard."""

import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from optrun._cli import export
from tests.support.folders import column, probed, summary
from tests.support.paths import FIXTURES
from tests.support.tasks import TINY

pytestmark = pytest.mark.usefixtures("no_figures")


def runs_in(folder):
    files = sorted(Path(folder).rglob("*tfevents*"))
    return {
        each.parent.relative_to(folder).as_posix(): EventAccumulator(str(each.parent)).Reload()
        for each in files
    }


def settings_in(run):
    content = run.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    return dict(metadata.parse_session_start_info_plugin_data(content).hparams)


def test_each_trial_is_a_run_with_its_curves_and_probes(cli):
    probes = ("train.probes=[norms,sharpness]", "train.probe_every=10", "train.eval_every=5")
    cli("-m", *TINY, *probes, "optimizer=sgd", "optimizer.lr=0.1,1e30", "out=sweep")
    for _ in range(2):  # the second replaces the first
        assert "2 runs in board" in cli("export", "sweep", "out=board").out
    runs = runs_in("board")
    assert list(runs) == ["sweep/0_lr=0.1", "sweep/1_lr=1e+30"]
    run = runs["sweep/0_lr=0.1"]
    for tag in ("lr", "train_loss", "val_loss", "val_accuracy"):
        assert [each.value for each in run.Scalars(tag)] == pytest.approx(column("sweep/0/metrics.csv", tag))
    assert [each.step for each in run.Scalars("val_loss")] == [4, 9, 14, 19]
    for (step, name, tensor), value in probed("sweep/0").items():
        found = {each.step: each.value for each in run.Scalars(f"{name}/{tensor}".rstrip("/"))}
        assert found[step] == pytest.approx(value)
    assert run.Scalars("final/test_loss")[0].value == pytest.approx(summary("sweep/0")["test_loss"])
    assert settings_in(runs["sweep/1_lr=1e+30"])["status"].string_value == "diverged"


@pytest.mark.slow
def test_all_runs_have_the_same_settings_of_the_same_types(cli):
    cli(
        "-m", *TINY, "optimizer=sgd,adam", "optimizer.clip_norm=null,1", "model.hidden=[4],[4,4]", "out=sweep"
    )
    cli("workload=rosenbrock", "train.steps=5", "optimizer.lr=0.25", "out=other/sweep")
    cli("export", "sweep", "other/sweep")
    settings = list(map(settings_in, runs_in("sweep/tensorboard").values()))
    types = [{key: value.WhichOneof("kind") for key, value in each.items()} for each in settings]
    assert len(types) == 9 and all(each == types[0] for each in types)
    assert settings[-1]["optimizer.lr"].number_value == 0.25
    assert {each["optimizer.clip_norm"].string_value for each in settings} == {"null", "1"}
    assert {each["optimizer"].string_value for each in settings[:-1]} == {"sgd", "adam"}


def test_a_swept_path_stays_inside_the_folder(cli):
    Path("deep").mkdir()
    for name in "ab":
        Path(f"deep/{name}.csv").write_text("x,y\n" + "".join(f"{n / 7},{n % 2}\n" for n in range(60)))
    paths = "data.path=deep/../deep/a.csv,deep/b.csv"
    cli("-m", "data=csv", paths, "train.steps=2", "train.batch_size=4", "out=sweep")
    cli("export", "sweep", "out=board")
    assert [each.count("/") for each in runs_in("board")] == [1, 1]


def test_every_folder_of_the_first_release_exports(cli):
    shutil.unpack_archive(FIXTURES / "format_1.zip")
    folders = [*Path("finished").iterdir(), *Path("interrupted").iterdir()]
    cli("export", *folders, "out=board")
    logs = [each for folder in folders for each in folder.rglob("metrics.csv")]
    drawn = [run for run in runs_in("board").values() if "lr" in run.Tags()["scalars"]]
    assert sum(len(run.Scalars("lr")) for run in drawn) == sum(len(column(each, "lr")) for each in logs)


def test_refusals(cli, refused, monkeypatch):
    cli(*TINY, "out=run")
    assert "needs a folder" in refused("export")
    assert "expected a folder" in refused("export", "run", "out=run/metrics.csv")
    assert "takes only out=" in refused("export", "run", "format=csv")
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    assert "pip install tensorboard" in refused("export", "run")


@pytest.mark.slow
def test_an_export_replaces_its_own_runs_and_no_others(cli):
    for out in ("sweep", "other/sweep"):
        cli("-m", *TINY, "seed=0,1,2", f"out={out}")
    cli("export", "other/sweep/1", "out=board")
    cli("export", "sweep", "out=board")
    cli("export", "sweep", "other/sweep/1", "out=board")
    assert list(runs_in("board")) == ["sweep/1_seed=1", *(f"sweep_2/{seed}_seed={seed}" for seed in range(3))]
    shutil.rmtree("sweep")
    cli("-m", *TINY, "seed=0,7", "out=sweep")
    cli("export", "sweep", "out=board")
    cli("export", "sweep/0", "out=board")
    assert list(runs_in("board")) == ["sweep/1_seed=1", "sweep_2/0_seed=0", "sweep_2/1_seed=7"]
    assert sum(file.stat().st_size > 0 for file in Path("board").rglob("*tfevents*")) == 3


def test_a_reader_that_has_the_run_open_sees_the_next_export(cli, interrupted):
    interrupted(*TINY, "train.checkpoint_every=5", "out=run")
    cli("export", "run", "out=board")
    [reader] = runs_in("board").values()
    assert len(reader.Scalars("lr")) == 10
    cli("resume", "run")
    cli("export", "run", "out=board")
    assert [event.step for event in reader.Reload().Scalars("lr")] == list(range(20))
