"""`settings=leaderboard`, and whether the shipped choices still fit the code."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from leaderboard import fingerprints
from optrun._config import leaderboard
from optrun._config.search_space import search_space
from optrun._launch import machine, planning
from optrun._spec import idle
from optrun._store.folder import RunFolder
from tests.support.configs import drafts, specs_for, write
from tests.support.folders import rows
from tests.support.paths import ROOT
from tests.support.plans import stacks_in

SHIPPED = json.loads(leaderboard.FILE.read_bytes())
STORED = json.loads(fingerprints.FILE.read_bytes())
STALE = "The leaderboard is stale. Run `make leaderboard`."
TAKING = ("workload=language", "settings=leaderboard")
SHORT = ("train.steps=8", "train.eval_examples=16")
pytestmark = pytest.mark.usefixtures("no_figures")


def test_it_has_the_entries_of_its_experiment():
    experiment = yaml.safe_load((ROOT / "experiments" / "leaderboard.yaml").read_bytes())
    lists = {key: text.split(",") for key, text in experiment["hydra"]["sweeper"]["params"].items()}
    shipped = {name: list(workload["optimizers"]) for name, workload in SHIPPED.items()}
    assert shipped == dict.fromkeys(lists["workload"], lists["optimizer"]), STALE
    assert STORED["protocol"] == fingerprints.of_protocol(), STALE


@pytest.mark.slow
@pytest.mark.parametrize("workload", SHIPPED)
def test_the_problems_options_and_ranges_are_those_that_were_tuned(workload):
    assert fingerprints.of_workload(workload) == pytest.approx(STORED["workloads"][workload], rel=1e-5), STALE
    for name, fields in SHIPPED[workload]["optimizers"].items():
        words = (f"workload={workload}", f"optimizer={name}")
        [draft], [spec] = drafts(*words), specs_for(*words)
        assert leaderboard.stated_values(draft.config, leaderboard.PROBLEM) == SHIPPED[workload]["problem"], (
            STALE
        )
        options = leaderboard.stated_values(draft.config, ["optimizer"])
        assert {key: options[key] for key in options.keys() - fields["ranges"]} == fields["options"], STALE
        space = search_space(draft)
        ranges = {key: asdict(space[key]) for key in space.keys() - idle.keys_in_trial(spec)}
        assert ranges == fields["ranges"], STALE


@pytest.mark.parametrize("name", STORED["optimizers"])
def test_each_optimizer_steps_as_it_did_when_it_was_tuned(name):
    assert fingerprints.of_optimizer(name) == pytest.approx(STORED["optimizers"][name], rel=1e-4), STALE


@pytest.mark.slow
@pytest.mark.parametrize("workload", SHIPPED)
def test_every_entry_can_be_taken(cli, workload):
    entries = SHIPPED[workload]["optimizers"]
    cli(
        "-m",
        f"workload={workload}",
        f"optimizer={','.join(entries)}",
        "settings=leaderboard",
        *SHORT,
        "out=all",
    )
    for trial, fields in zip(RunFolder.open(Path("all")).plan.trials, entries.values(), strict=True):
        assert fields["choices"][fields["best_tuning"]].items() <= trial.values().items()


@pytest.mark.slow
def test_only_the_users_optimizer_is_tuned_and_each_tuning_takes_its_own_choice(cli):
    write("conf/optimizer/mine.yaml", "defaults: [adamw, _self_]\namsgrad: true\n")
    quick = ("search.trials=2", "compare.seeds=2", "compare.test_examples=16")
    printed = cli("compare", *TAKING, *SHORT, "optimizer=muon,mine", *quick, "out=both")
    trials = rows("both/results.csv")
    assert {row["optimizer"] for row in trials if row["phase"] == "tune"} == {"mine"}
    taken = {(int(row["tuning"]), float(row["optimizer.lr"])) for row in trials if row["optimizer"] == "muon"}
    choices = SHIPPED["language"]["optimizers"]["muon"]["choices"]
    assert taken == {(tuning, choice["optimizer.lr"]) for tuning, choice in enumerate(choices)}
    assert "tuned at train.steps=800" in " ".join((printed.out + printed.err).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "plain", "variant"),
    [
        ("optimizer.sam_rho", "null", "0.05"),
        ("optimizer.orthogonalize", "newton_schulz", "polar_express"),
        ("optimizer.hyperball", "[]", "[role:hidden]"),
    ],
)
def test_a_variant_of_an_entry_is_tuned_and_the_entry_is_not(cli, key, plain, variant):
    quick = ("search.trials=2", "compare.tunings=1", "compare.seeds=2", "compare.test_examples=16")
    cli("compare", *TAKING, *SHORT, "optimizer=muon", f"{key}={plain},{variant}", *quick, "out=both")
    assert {row[key] for row in rows("both/results.csv") if row["phase"] == "tune"} == {variant}


def test_a_comparison_of_only_variants_is_refused(refused):
    message = refused("compare", *TAKING, "optimizer=adamw,muon", "optimizer.clip_norm=null")
    assert "it has adamw only with optimizer.clip_norm=1" in message


@pytest.mark.slow
def test_each_round_of_the_users_optimizer_has_a_stack_for_each_core(cli, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(planning, "PARALLEL_SECONDS", 0)  # or trials this short would not be divided
    write("conf/optimizer/mine.yaml", "defaults: [muon, _self_]\nnesterov: false\n")
    quick = ("search.trials=20", "compare.test_examples=16")
    cli("compare", *TAKING, *SHORT, "optimizer=muon,mine", *quick, "out=both")
    rival, *first_round, one_half, other_half, fresh, more_fresh = (
        len(stack.trials) for stack in stacks_in("both")
    )
    assert (rival, sum(first_round)) == (12, 48)
    assert one_half == other_half == fresh == more_fresh == 6


@pytest.mark.parametrize(
    "change",
    [
        "model.width=64 model.base_width=32",
        "model.layers=3 model.heads=4",
        "train.epochs=0.1",
        "seed=3 train.log_every=5 train.probes=[norms]",
        "optimizer.clip_norm=null optimizer.role_lr.gain=2 scheduler.warmup_steps=0",
    ],
)
def test_size_length_and_what_is_typed_for_the_optimizer_may_differ(cli, change):
    config = yaml.safe_load(cli("--cfg", "job", *TAKING, *change.split()).out)
    fields = SHIPPED["language"]["optimizers"]["adamw"]
    assert config["optimizer"]["lr"] == fields["choices"][fields["best_tuning"]]["optimizer.lr"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("train.batch_size=32", "with train.batch_size=16, on workload=language"),
        ("train.accumulate=2", "with train.accumulate=1"),
        ("model.init_std=0.02", "with model.init_std=null"),
        ("model.norm=rms", "with model.norm=layer"),
        ("data.context=64", "with data.context=32"),
        ("scheduler=wsd", "with the schedule of workload=language"),
        ("scheduler.min_ratio=0.1", "with scheduler.min_ratio=0.0"),
        ("data=shakespeare", "only on workload=language, llama, teacher"),
        ("workload=mnist1d", "only on workload=language, llama, teacher"),
        ("optimizer=sgld", "it has no optimizer=sgld"),
    ],
)
def test_another_problem_is_refused(refused, change, expected):
    assert expected in refused(*TAKING, change)


def test_a_comparison_with_one_other_workload_is_refused_whole(refused):
    assert "only on" in refused("compare", *TAKING, "workload=teacher,mnist1d", "optimizer=adamw,muon")


def test_a_preset_of_the_users_under_a_shipped_name_takes_no_settings(refused):
    write("conf/optimizer/muon.yaml", "_target_: lion\nlr: 0.002\n")
    assert "muon was tuned with optimizer._target_=muon" in refused(*TAKING, "optimizer=muon")
