"""`settings=DIR`."""

import shlex
import shutil
from pathlib import Path

import pytest

from optrun._store.folder import RunFolder
from tests.support.folders import rows
from tests.support.plans import trained_rows, untimed_verdict
from tests.support.tasks import TINY

TASK = (*TINY, "scheduler=warmup_cosine")
COMPARE = ("compare", *TASK, "search.trials=3", "compare.seeds=2")
pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def config_in(folder, trial=0):
    return RunFolder.open(Path(folder)).plan.trials[trial].values()


def finals(folder, optimizer, key="optimizer.lr"):
    found = rows(f"{folder}/results.csv")
    return [
        (row["tuning"], row[key]) for row in found if (row["optimizer"], row["phase"]) == (optimizer, "final")
    ]


@pytest.mark.parametrize("optimizer", ["adamw", "torch.optim.Adam"])
def test_a_run_takes_the_setting_of_the_table_and_repeats_without_the_folder(cli, optimizer):
    cli(*COMPARE, f"optimizer=sgd,{optimizer}", "out=tuned")
    [setting] = (row["settings"] for row in rows("tuned/comparison.csv") if row["optimizer"] == optimizer)
    cli(*TASK, f"optimizer={optimizer}", *setting.split(), "out=by_hand")
    printed = cli(*TASK, f"optimizer={optimizer}", "settings=tuned", "out=run").out
    assert config_in("run") == config_in("by_hand") and "From tuned, for" in printed
    assert (
        str(config_in("run")["optimizer.lr"])
        in cli("--cfg", "job", *TASK, f"optimizer={optimizer}", "settings=tuned").out
    )
    shutil.rmtree("tuned")
    cli(*shlex.split(printed.rpartition("Repeat: optrun ")[2]), "out=again")
    assert config_in("again") == config_in("run")


def test_in_a_sweep_each_trial_takes_its_own_and_what_is_typed_wins(cli, refused):
    cli(*COMPARE, "optimizer=sgd,adamw", "out=tuned")
    tuned = {
        row["optimizer"]: dict(word.split("=") for word in row["settings"].split())
        for row in rows("tuned/comparison.csv")
    }
    cli(
        "-m",
        *TASK,
        "optimizer=sgd,adamw",
        "optimizer.weight_decay=0",
        "model.hidden=[9]",
        "settings=tuned",
        "out=run",
    )
    for trial, name in enumerate(("sgd", "adamw")):
        found = config_in("run", trial)
        assert {key: str(found[key]) for key in tuned[name]} == tuned[name] | {
            "optimizer.weight_decay": "0.0"
        }
    printed = cli(*TINY, "scheduler=cosine", "settings=tuned", "out=plain").out
    assert config_in("plain")["scheduler.warmup_steps"] == 0 and "Not taken from tuned" in printed
    cli("plot", "scheduler=warmup_cosine", "settings=tuned", "out=rates.csv")
    peak = max(float(list(row.values())[1]) for row in rows("rates.csv"))
    assert peak == pytest.approx(float(tuned["adamw"]["optimizer.lr"]))
    assert "it has no optimizer=lion, only sgd, adamw" in refused(
        "-m", *TASK, "optimizer=sgd,lion", "settings=tuned"
    )
    assert "it holds no comparison" in refused("settings=run")
    assert "settings: nowhere: there is no such folder" in refused("settings=nowhere")


def test_in_a_comparison_each_tuning_takes_its_choice_and_the_others_are_tuned(cli, refused):
    cli(*COMPARE, "optimizer=sgd,adamw", "out=tuned")
    cli(*COMPARE, "optimizer=sgd,adamw", "settings=tuned", "reuse=tuned", "out=same")
    assert untimed_verdict("same") == untimed_verdict("tuned") and not trained_rows("same")
    cli(*COMPARE, "optimizer=adamw,lion", "settings=tuned", "train.steps=30", "out=longer")
    assert finals("longer", "adamw") == finals("tuned", "adamw")
    assert {row["optimizer"] for row in rows("longer/results.csv") if row["phase"] == "tune"} == {"lion"}
    cli(*COMPARE, "optimizer=sgd,adamw", "settings=longer", "optimizer.lr=interval(0.01,0.1)", "out=rates")
    assert finals("rates", "adamw", "optimizer.beta1") == finals("tuned", "adamw", "optimizer.beta1")
    assert all(0.01 <= float(rate) <= 0.1 for _, rate in finals("rates", "adamw"))
    assert "has only 3" in refused(*COMPARE, "optimizer=sgd,adamw", "settings=tuned", "compare.tunings=4")
    assert "no optimizer=lion" in refused(*COMPARE, "optimizer=lion,lamb", "settings=tuned")


def test_a_folder_of_one_tuning_gives_a_comparison_of_one(cli):
    cli(*COMPARE, "optimizer=sgd,adamw", "compare.tunings=1", "out=tuned")
    assert "With one tuning" in cli(*COMPARE, "optimizer=sgd,lion", "settings=tuned").out


def test_where_several_rows_fit_the_error_names_the_key(cli, refused):
    sizes = ("train.batch_size=8,16", "compare.by=train.batch_size", "compare.tunings=1")
    cli(*COMPARE, "optimizer=sgd,adamw", *sizes, "only.sgd.optimizer.momentum=0.5", "out=tuned")
    assert "Give train.batch_size, as one of 8, 16" in refused("optimizer=sgd", "settings=tuned")
    assert "no train.batch_size=32 for sgd, only 8, 16" in refused(*TASK, "optimizer=sgd", "settings=tuned")
    printed = cli(*TASK, "optimizer=sgd", "train.batch_size=16", "settings=tuned", "out=run").out
    assert "From tuned, for sgd: momentum=0.5, lr=" in printed
    [row] = (
        row
        for row in rows("tuned/comparison.csv")
        if (row["optimizer"], row["train.batch_size"]) == ("sgd", "16")
    )
    assert f"optimizer.lr={config_in('run')['optimizer.lr']} " in row["settings"]
    assert config_in("run")["optimizer.momentum"] == 0.5


def test_a_setting_that_always_diverged_is_refused(cli, refused):
    cli(*COMPARE, "optimizer=sgd,adamw", "only.sgd.optimizer.lr=interval(1e30,1e31)", "out=tuned")
    assert "sgd diverged on every seed" in refused(*TASK, "optimizer=sgd", "settings=tuned")


def test_an_unfinished_comparison_is_refused(interrupted, refused):
    interrupted(*COMPARE, "optimizer=sgd,adamw", "out=tuned", jobs=1)
    assert "finish it with optrun resume" in refused(*TASK, "settings=tuned")
