"""`compare.carry`: the smallest size is tuned, and the others take its choices."""

import re
from pathlib import Path

import pytest

from optrun._store.folder import RunFolder
from tests.support.folders import assert_same_results, rows
from tests.support.plans import trained_rows, untimed_verdict
from tests.support.tasks import TINY_GPT

TASK = (*TINY_GPT, "model.layers=1", "train.eval_every=100%")
COMPARE = ("compare", *TASK, "search.trials=3", "compare.tunings=2", "compare.seeds=2")
WIDER = ("model.width=16,8", "compare.by=model.width", "compare.carry=true")
pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def trials(folder, phase, **keys):
    wanted = {key.replace("_", ".", 1): str(value) for key, value in keys.items()} | {"phase": phase}
    return [row for row in rows(f"{folder}/results.csv") if wanted.items() <= row.items()]


def choices(folder, key, **keys):
    return {row["tuning"]: row[f"optimizer.{key}"] for row in trials(folder, "final", **keys)}


def test_mup_carries_all_and_without_a_rule_the_rate_is_tuned_again(cli):
    sizes = (
        "model.width=16,8",
        "train.steps=8,16",
        "compare.by=[model.width,train.steps]",
        "compare.carry=true",
    )
    printed = cli(
        *COMPARE, "optimizer=adamw,lamb", *sizes, "model.base_width=8", "compare.baseline=adamw", "out=run"
    ).out
    tuned = [(row["optimizer"], row["model.width"], row["train.steps"]) for row in trials("run", "tune")]
    assert sorted(tuned) == sorted([("adamw", "8", "8"), ("lamb", "8", "8"), ("lamb", "16", "8")] * 6)
    assert f"({len(rows('run/results.csv'))} trials" in printed and "tuned again for lamb" in printed
    for name in ("adamw", "lamb"):
        for key in ("lr", "beta2"):
            smallest, wider, longer = (
                choices("run", key, optimizer=name, model_width=width, train_steps=steps)
                for width, steps in ((8, 8), (16, 8), (16, 16))
            )
            assert len(set(smallest.values())) == 2 and wider == longer
            assert (wider == smallest) == ((name, key) != ("lamb", "lr"))
    carried = choices("run", "lr", optimizer="lamb", model_width=8)
    for row in trials("run", "tune", model_width=16):
        assert 1 / 4 <= float(row["optimizer.lr"]) / float(carried[row["tuning"]]) <= 4
    for name, base_width in (("adamw", 8), ("lamb", "null")):
        last = trials("run", "final", optimizer=name, model_width=16, train_steps=16)[-1]
        keys = [
            f"{key}={value}"
            for key, value in last.items()
            if value and re.match(r"optimizer|model|train\.|seed", key)
        ]
        alone = rows_of_a_sweep(cli, name, *TASK, *keys, f"model.base_width={base_width}")
        assert float(alone["val_loss"]) == pytest.approx(float(last["val_loss"]), rel=1e-3)


def rows_of_a_sweep(cli, folder, *overrides):
    cli("-m", *overrides, f"out={folder}")
    return rows(f"{folder}/results.csv")[0]


def test_without_mup_every_rate_is_tuned_again_unless_it_is_fixed(cli):
    cli(*COMPARE, "optimizer=adamw,prodigy", *WIDER, "out=run")
    assert {row["optimizer"] for row in trials("run", "tune", model_width=16)} == {"adamw"}
    assert len(untimed_verdict("run")) == 4


@pytest.mark.parametrize("jobs", [2, 4, 7])
def test_it_is_reported_while_unfinished_and_resumes_to_the_same(cli, interrupted, jobs):
    command = (*COMPARE, "optimizer=adamw,lamb", *WIDER, "model.base_width=8")
    cli(*command, "out=straight")
    interrupted(*command, "out=run", jobs=jobs)
    assert "no verdict without a result" in cli("report", "run", status=None).out
    cli("list", "runs", ".")
    cli("resume", "run")
    assert_same_results("straight", "run")
    assert untimed_verdict("run") == untimed_verdict("straight")


def test_it_goes_on_from_a_verdict_and_gives_settings_and_trials_to_others(cli):
    both = (*COMPARE, "optimizer=adamw,lamb")
    cli(*both, "out=verdict")
    cli(*both, *WIDER, "model.base_width=8", "settings=verdict", "out=wider")
    assert {(row["optimizer"], row["model.width"]) for row in trials("wider", "tune")} == {("lamb", "16")}
    assert choices("wider", "lr", optimizer="adamw", model_width=16) == choices(
        "verdict", "lr", optimizer="adamw"
    )
    cli(*both, *WIDER, "model.base_width=8", "settings=verdict", "reuse=wider", "out=again")
    assert not trained_rows("again")
    [setting] = (
        row for row in untimed_verdict("wider") if (row["optimizer"], row["model.width"]) == ("lamb", "16")
    )
    assert (
        setting["settings"].split()[0].removeprefix("optimizer.")
        in cli(*TASK, "optimizer=lamb", "model.width=16", "settings=wider").out
    )


def base_widths_in(*folders):
    trials = [trial for name in folders for trial in RunFolder.open(Path(name)).plan.trials]
    return [trial.config["model"]["base_width"] for trial in trials]


def test_settings_bring_the_mup_that_they_were_tuned_with_to_any_width(cli, refused):
    cli(*COMPARE, "optimizer=adamw,lamb", *WIDER, "model.base_width=8", "model.init_std=0.1", "out=tuned")
    assert "model.init_std=0.1. Add that" in refused(*TASK, "settings=tuned")
    taking = ("settings=tuned", "model.init_std=0.1")
    cli("-m", *TASK, "optimizer=adamw,lamb", "model.width=16", *taking, "out=taken")
    cli(*TASK, "model.width=24", *taking, "out=wider")
    assert base_widths_in("taken", "wider") == [8, None, 8]
    assert "no model.width=24 for lamb" in refused(*TASK, "optimizer=lamb", "model.width=24", *taking)
    cli(*COMPARE, "optimizer=adamw,lamb", *WIDER, "model.width=16,32", *taking, "out=again")
    assert {row["optimizer"] for row in trials("again", "tune")} == {"lamb"}
    assert set(base_widths_in("again")) == {8, None}


def test_an_mlp_is_carried_to_a_wider_one_and_tuned_again_for_a_deeper_one(cli):
    sizes = (
        "model.hidden=[8,8],[4,4],[4,4,4]",
        "model.base_width=4",
        "compare.by=model.hidden",
        "compare.carry=true",
    )
    cli("compare", "data=blobs", "train.steps=8", "search.trials=2", "optimizer=adamw,sgd", *sizes, "out=run")
    assert {row["model.hidden"] for row in trials("run", "tune")} == {"[4,4]", "[4,4,4]"}


def test_what_cannot_be_carried_is_refused(refused):
    both = (*COMPARE, "optimizer=adamw,lamb")
    assert "needs a size in compare.by" in refused(*both, "compare.carry=true")
    zipped = ("model.heads=4,2", "search.zip=[model.width,model.heads]")
    assert "Add any key that changes with the size" in refused(*both, *WIDER, *zipped)
    assert "no known rule" in refused(*both, *WIDER, "compare.carry=false", "model.base_width=8")
