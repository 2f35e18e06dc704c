"""Format 1 reads as format 2, in memory only."""

import json
import shutil
from pathlib import Path

import pytest

import optrun
from optrun._store.folder import RunFolder
from tests.support.folders import rows, summary
from tests.support.paths import FIXTURES
from tests.support.plans import stacks_in
from tests.support.tasks import TINY

pytestmark = pytest.mark.usefixtures("no_figures")


def unpacked(archive):
    shutil.unpack_archive(FIXTURES / f"{archive}.zip", "stored")
    return sorted(plan.parents[1] for plan in Path("stored").rglob("plan.json"))


def state_of(root):
    """Return when each file and folder last changed, and what each file holds."""
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["format_1", "release_0_2", "own_data_0_2"])
def test_reading_a_stored_folder_changes_nothing_in_it(cli, archive):
    folders = unpacked(archive)
    before = state_of(Path("stored"))
    assert "unreadable" not in cli("list", "runs", "stored").out
    cli("export", *folders, "out=board")
    cli("report", folders[0], folders[-1], "out=report.html")
    cli(*TINY, f"reuse=[{','.join(map(str, folders))}]", "out=new")
    for folder in folders:
        results = optrun.load(folder)
        assert len(results.metrics) == sum(len(rows(log)) for log in folder.rglob("metrics.csv"))
        cli("plot", folder, "out=drawn.csv")
    assert state_of(Path("stored")) == before


@pytest.mark.slow
def test_a_new_folder_has_format_2_and_its_plan_reads_back_as_written(cli):
    search = ("search.method=bayes", "search.trials=2", "optimizer.weight_decay=${optimizer.lr}")
    cli("compare", *TINY, "optimizer=sgd,adam", *search, "compare.seeds=2", "compare.baseline=sgd", "out=run")
    written = json.loads(Path("run/.optrun/plan.json").read_text())
    assert written["format"] == summary("run/0")["format"] == 2
    assert json.loads(RunFolder.open(Path("run")).plan.to_json()) == written


def test_an_older_summary_keeps_its_seconds_and_says_how_many_shared_them():
    unpacked("release_0_2")
    for name in ("gpt", "gpt_sweep"):
        folder = RunFolder.open(Path("stored/finished", name))
        [stack] = stacks_in(folder.path)
        assert folder.summary(0).seconds == summary(folder.trial_path(0))["seconds"]
        assert folder.summary(0).timed_among == len(stack.trials) == len(folder.plan.trials)


@pytest.mark.slow
def test_an_older_comparison_loses_the_speedup_of_a_schedule_that_was_cut_off(cli):
    unpacked("release_0_2")
    folder = Path("stored/finished/bayes_in_shorter_runs")
    assert "does not use total_steps" not in cli("report", folder).out
    plan = json.loads((file := folder / ".optrun/plan.json").read_text())
    for trial in plan["trials"]:
        if trial["candidate"] == 0:
            trial["config"]["scheduler"] = {"_target_": "expression", "expression": "1 - step / 12"}
    plan["caveats"] = [
        "scheduler=expression does not use total_steps, so the shorter runs just stop earlier."
    ]
    file.write_text(json.dumps(plan))
    assert "adam has no speed-up: its schedule does not use total_steps" in cli("report", folder).out


def test_a_comparison_of_the_first_version_is_scored_by_another_metric(cli):
    unpacked("format_1")
    printed = cli("report", "stored/finished/comparison_in_finals", "rank_by=val_loss").out
    assert "test loss" in printed and "has no result" not in printed
