"""`search.zip` and `${eval:...}`."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

from optrun._config.arguments import Arguments, read_request
from tests.support.folders import rows
from tests.support.tasks import TINY


def drafts(*overrides):
    request = read_request(Arguments(overrides, multirun=True))
    return request.drafts(request.points())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${eval:${train.batch_size}/1000}", 0.1),
        ("${eval:2*(3+4)}", 14),
        ("${eval:max(0.5, sqrt(${train.batch_size}) / 100)}", 0.5),
        ("${eval:${eval:1-3}**2}", 4),
        ('${eval:"1 / ${model.hidden[0]}"}', 0.01),
        ("${eval:0.3 if ${seed} > 0 else 1e-5}", 1e-5),
        ("${eval:${oc.env:MY_RATE,0.2} * 2}", 0.4),
    ],
)
def test_arithmetic(text, expected):
    [draft] = drafts(f"optimizer.lr='{text}'")
    assert draft.config["optimizer"]["lr"] == expected


def test_arithmetic_works_in_lists_text_and_the_users_arguments():
    Path("my_model.py").write_text("def net(width): ...")
    [draft] = drafts("model=my_model.net", "+model.width='${eval:2**5}'", "out='run_${eval:6/4}'")
    assert repr(draft.config["model"]["width"]) == "32" and draft.config["out"] == "run_1.5"
    [draft] = drafts("model.hidden=[8,'${eval:4*${model.hidden.0}}']")
    assert draft.config["model"]["hidden"] == [8, 32]


def test_each_trial_of_an_experiment_computes_its_own(cli, no_figures):
    Path("experiments").mkdir()
    Path("experiments/scaled.yaml").write_text(
        "optimizer:\n  lr: ${eval:${train.batch_size}/1000}\n"
        "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      train.batch_size: 10,20\n"
        "      optimizer.eps: 1,'${eval:1/${train.batch_size}}'\n"
    )
    found = [each.config["optimizer"] for each in drafts("experiment=scaled")]
    assert [(each["lr"], each["eps"]) for each in found] == [(0.01, 1), (0.01, 0.1), (0.02, 1), (0.02, 0.05)]
    cli("experiment=scaled", "train.steps=2", "out=run")
    assert rows("run/3/metrics.csv")[0]["lr"] == "0.02"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("optimizer.lr=${eval:${train.batch_size}/1000}", "optimizer.lr='${eval:${train.batch_size}/1000}'"),
        ("optimizer.lr='${eval:1/0}'", "optimizer.lr: 1/0 cannot be computed: division by zero."),
        ("optimizer.lr='${eval:9**9**9}'", "too large"),
        ("optimizer.lr='${eval:1e308*10}'", "too large"),
        ("optimizer.lr='${eval:open(1)}'", "open is unknown"),
        ("optimizer.lr='${eval:(1).real}'", "Only numbers"),
        ("optimizer.lr='${eval:${train.batch}/2}'", "train.batch"),
        ("optimizer.lr='${eval:1/2'", "optimizer.lr"),
        ("optimizer.lr='${eval:}'", "not well formed"),
        ("train.steps='${eval:7/2}'", "whole number"),
    ],
)
def test_bad_arithmetic_is_refused(refused, override, said):
    assert said in refused(override)


def test_in_a_file_brackets_need_quotes(refused):
    Path("experiments").mkdir()
    Path("experiments/bare.yaml").write_text("optimizer:\n  lr: ${eval:1/(2+3)}")
    Path("experiments/quoted.yaml").write_text("optimizer:\n  lr: ${eval:'1/(2+3)'}")
    assert "needs quotes" in refused("experiment=bare")
    assert drafts("experiment=quoted")[0].config["optimizer"]["lr"] == 0.2


def test_eval_is_arithmetic_whatever_resolver_the_program_has():
    OmegaConf.register_new_resolver("eval", len)
    try:
        assert drafts("optimizer.lr='${eval:1/4}'")[0].config["optimizer"]["lr"] == 0.25
    finally:
        OmegaConf.clear_resolver("eval")


def test_zipped_lists_advance_together_and_cross_the_others():
    sweep = ("train.batch_size=8,16", "seed=0,1", "train.steps=40,20")
    found = drafts(*sweep, "search.zip=[train.steps,train.batch_size]")
    assert [list(each.swept.values()) for each in found] == [[8, 0, 40], [8, 1, 40], [16, 0, 20], [16, 1, 20]]


def test_only_the_zipped_trials_count_towards_the_limit():
    assert len(drafts("seed=range(150)", "data.seed=range(150)", "search.zip=[seed,data.seed]")) == 150


def test_zipped_keys_name_one_candidate(cli, no_figures):
    pairs = ("optimizer=sgd,adam", "scheduler=cosine,constant", "search.zip=[optimizer,scheduler]")
    cli("compare", *TINY, *pairs, "search.trials=2", "compare.seeds=2", "out=run")
    found = {(row["optimizer"], row["scheduler"]) for row in rows("run/comparison.csv")}
    assert found == {("sgd", "cosine"), ("adam", "constant")}


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["-m", "seed=0,1", "train.steps=1,2,3", "search.zip=[seed,train.steps]"], "train.steps has 3"),
        (["-m", "seed=0,1", "train.steps=1,2", "search.zip=[seed,train.step]"], "Did you mean train.steps?"),
        (["-m", "seed=0,1", "optimizer.lr=interval(0,1)", "search.zip=[seed,optimizer.lr]"], "no list"),
        (["-m", "seed=0,1", "search.zip=[seed]"], "two keys"),
        (["search.zip=[seed,train.steps]"], "no effect"),
    ],
)
def test_bad_zip_is_refused(refused, overrides, said):
    assert said in refused(*overrides)


@pytest.mark.slow
def test_the_scaling_experiments():
    trains = [each.config["train"] for each in drafts("experiment=batch_size")]
    assert len({each["batch_size"] for each in trains}) == 4
    assert len({each["batch_size"] * each["steps"] for each in trains}) == 1
    assert len(drafts("experiment=batch_size", "train.steps=5")) == len(trains)
    configs = [each.config for each in drafts("experiment=width")]
    factors = {each["model"]["hidden"][0]: each["optimizer"]["lr_multipliers"] for each in configs}
    assert factors == {width: [["role:hidden", 32 / width]] for width in (32, 128, 512)}
