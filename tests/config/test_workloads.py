"""A workload sets several groups at once, and gives way to an experiment and to what is typed."""

from pathlib import Path

import pytest

from optrun._config.arguments import Arguments, read_request
from optrun._config.search_space import search_space
from optrun._schema import presets
from optrun._schema.interval import Interval
from tests.support.folders import assert_same_results, column, rows, summary
from tests.support.tasks import TINY

FILES = {
    "conf/workload/small.yaml": """
defaults:
  - override /model: mlp
  - override /data: blobs
  - override /scheduler: cosine
model: {hidden: [6]}
data: {features: 6, classes: 6}
scheduler: {min_ratio: 0.5}
optimizer: {clip_norm: 0.5, beta2: 0.95}
train: {steps: 20, batch_size: 32}
rank_by: val_loss
""",
    "conf/workload/curled.yaml": "defaults: [small, _self_, override /data: spirals]\n",
    "conf/workload/with_sgd.yaml": (
        "defaults: [override /optimizer: momentum]\noptimizer: {lr: 0.7, weight_decay: 0.2}\n"
    ),
    "conf/workload/own.yaml": "model: {_target_: torch.nn.Linear, bias: false}\n",
    "experiments/longer.yaml": "defaults: [override /scheduler: linear]\ntrain: {steps: 30}\n",
    "experiments/overriding.yaml": "defaults: [override /workload: small]\ntrain: {steps: 30}\n",
    "experiments/including.yaml": "defaults: [/workload: small]\ntrain: {steps: 30}\n",
    "experiments/targets.yaml": (
        "model: {_target_: torch.nn.Linear}\noptimizer: {_target_: torch.optim.SGD}\n"
    ),
    "conf/mine.yaml": "defaults: [config, _self_, override workload: small]\ntrain: {steps: 30}\n",
}


@pytest.fixture(autouse=True)
def files(empty_folder, no_figures):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def config_of(*overrides, **flags):
    request = read_request(Arguments(overrides, **flags))
    return request.drafts(request.points())[0].config


@pytest.mark.slow
@pytest.mark.parametrize("name", presets.preset_names("workload"))
def test_each_shipped_workload_trains_and_is_listed(cli, name):
    Path("input.txt").write_text("to be or not " * 99)
    in_place_of_a_download = ["data.path=input.txt"] if name == "shakespeare" else []
    cli(f"workload={name}", *in_place_of_a_download, "train.steps=10", "out=run")
    assert summary("run")["status"] == "completed"
    assert "override /model" in cli("list", f"workload={name}").out
    [line] = [each for each in cli("list", "workload").out.splitlines() if each.startswith(name)]
    assert len(line.split()) > 2


@pytest.mark.parametrize("key", ["workload", "+workload"])
def test_a_workload_equals_its_keys_typed_out(cli, key):
    cli(f"{key}=small", "out=bundled")
    typed = ("scheduler=cosine", "scheduler.min_ratio=0.5", "optimizer.clip_norm=0.5", "optimizer.beta2=0.95")
    cli(*TINY, *typed, "out=typed")
    assert_same_results("bundled", "typed")


@pytest.mark.parametrize("order", [1, -1])
def test_an_experiment_wins_and_what_is_typed_wins_over_both(order):
    chosen = ["workload=small", "experiment=longer"][::order]
    config = config_of(*chosen)
    assert config["train"] | {"steps": 30, "batch_size": 32} == config["train"]
    assert config["scheduler"] == config_of("scheduler=linear")["scheduler"]
    assert config_of("train.steps=7", *chosen)["train"]["steps"] == 7


def test_options_go_with_the_choice_that_is_replaced():
    assert config_of("workload=small", "model=cnn")["model"] == config_of("model=cnn")["model"]
    assert config_of("workload=small", "model=mlp")["model"]["hidden"] == [6]
    assert config_of("workload=curled")["data"] == config_of("data=spirals")["data"]
    assert config_of("workload=curled")["model"]["hidden"] == [6]
    assert config_of("workload=own")["model"] == {"_target_": "torch.nn.Linear", "bias": False}
    assert config_of("workload=own", "model=mlp")["model"] == config_of()["model"]
    assert config_of("workload=small", "experiment=targets")["model"] == {"_target_": "torch.nn.Linear"}


def test_shared_options_hold_for_any_optimizer_and_others_where_they_exist():
    assert config_of("workload=small", "optimizer=lion")["optimizer"]["beta2"] == 0.95
    with_sgd = config_of("optimizer=sgd", "optimizer.clip_norm=0.5")["optimizer"]
    assert config_of("workload=small", "optimizer=sgd")["optimizer"] == with_sgd
    with_lion = config_of("optimizer=lion", "optimizer.weight_decay=0.2")["optimizer"]
    assert config_of("workload=with_sgd", "optimizer=lion")["optimizer"] == with_lion
    assert config_of("workload=small", "experiment=targets")["optimizer"]["clip_norm"] == 0.5


def test_a_file_chooses_a_workload_by_overriding_it(refused):
    expected = config_of("workload=small", "train.steps=30")
    assert config_of("experiment=overriding") == config_of(config_name="mine") == expected
    chosen = "experiment=overriding"
    assert config_of(chosen, "workload=curled") == config_of("workload=curled", "train.steps=30")
    assert config_of(chosen, "workload=null") == config_of("train.steps=30")
    assert "`override /workload: NAME`" in refused("experiment=including")
    assert "the name of one workload" in refused("workload=[small,curled]")


@pytest.mark.parametrize("key", ["workload", "+workload"])
def test_workloads_are_never_candidates(refused, key):
    assert "Workloads are not candidates" in refused("compare", f"{key}=small,curled")


def test_a_workloads_ranking_gives_way_where_it_is_not_measured(cli):
    result = cli("-m", "workload=mnist1d", "data=regression", "train.steps=5", "seed=0,1")
    assert "Ranked by val_loss" in result.out


@pytest.mark.slow
def test_each_workload_gets_a_verdict_of_its_own(cli):
    candidates = ("workload=small,curled", "optimizer=adamw,sgd")
    cli("compare", *candidates, "search.trials=2", "compare.seeds=2", "out=run")
    leaders = [row["workload"] for row in rows("run/comparison.csv") if not row["difference"]]
    assert leaders == ["small", "curled"]


def test_a_rate_that_a_workload_sets_is_not_searched(cli):
    candidates = ("workload=with_sgd", "optimizer.nesterov=true,false")
    cli("compare", *TINY, *candidates, "search.trials=2", "compare.seeds=2", "out=run")
    assert {row["settings"].rpartition("=")[0] for row in rows("run/comparison.csv")} == {
        "optimizer.momentum"
    }


def test_plot_draws_the_workloads_schedule(cli):
    cli("plot", "workload=small", "out=rates.csv")
    assert list(rows("rates.csv")[0]) == ["step", "cosine"]


def test_a_wrong_name_gets_a_hint(refused):
    assert "Did you mean convolution?" in refused("workload=convolutoin")
    assert "Did you mean workload?" in refused("worklod=mnist1d")


OPTIMIZERS = """
import torch


class Forwarding(torch.optim.SGD):
    def __init__(self, params, **options):
        super().__init__(params, **options)


def named(params, lr, clip_norm):
    return torch.optim.SGD(params, lr * clip_norm)
"""


def losses_of(cli, *overrides, out):
    Path("my_opt.py").write_text(OPTIMIZERS)
    Path("conf/workload/clipped.yaml").write_text("optimizer: {clip_norm: 0.25, clip_value: 0.05}\n")
    cli(*TINY, *overrides, "train.log_norms=true", f"out={out}")
    return [*column(f"{out}/metrics.csv", "train_loss"), *column(f"{out}/metrics.csv", "grad_norm")]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["torch.optim.SGD", "my_opt.Forwarding", "optrun.optim.SGD"])
def test_a_workload_clips_for_a_torch_optimizer_as_for_a_rule(cli, target):
    expected = losses_of(cli, "workload=clipped", "optimizer=sgd", out="rule")
    assert expected != pytest.approx(losses_of(cli, "optimizer=sgd", out="unclipped"), rel=1e-2)
    actual = losses_of(cli, "workload=clipped", f"optimizer={target}", "optimizer.lr=0.3", out="class")
    assert actual == pytest.approx(expected, rel=1e-5)
    cli("--config-dir", "class/.hydra", "--config-name", "config", "out=again")
    assert_same_results("class", "again")


@pytest.mark.slow
def test_typed_clipping_is_optruns_unless_the_class_names_it(cli):
    typed = ("optimizer.lr=0.3", "+optimizer.clip_norm=0.25")
    clipped = losses_of(cli, "optimizer=sgd", *typed, out="rule")
    for name in ("torch.optim.SGD", "my_opt.Forwarding"):
        assert losses_of(cli, f"optimizer={name}", *typed, out=name) == pytest.approx(clipped, rel=1e-5)
    slower = losses_of(cli, "optimizer=sgd", "optimizer.lr=0.075", out="slower")
    assert losses_of(cli, "optimizer=my_opt.named", *typed, out="named") == pytest.approx(slower, rel=1e-5)


def test_what_a_torch_optimizer_cannot_follow_is_refused(cli, refused):
    Path("conf/workload/averaged.yaml").write_text("optimizer: {average: ema}\n")
    chosen = (*TINY, "workload=averaged", "optimizer=torch.optim.SGD")
    assert "sets optimizer.average, which torch.optim.SGD does not take" in refused(*chosen)
    assert "above 0" in refused(*chosen, "~optimizer.average", "+optimizer.clip_norm=-1")
    cli(*chosen, "~optimizer.average")


def test_steps_that_are_given_win_over_a_workloads_epochs():
    Path("conf/workload/counted.yaml").write_text("train: {epochs: 2}")
    assert config_of("workload=counted")["train"]["epochs"] == 2
    assert config_of("workload=counted", "train.steps=5")["train"]["epochs"] is None
    assert config_of("workload=counted", "experiment=longer")["train"]["epochs"] is None
    assert config_of("workload=counted", "train.steps=5", "train.epochs=1")["train"]["epochs"] == 1


def test_a_workload_may_give_the_search_space(cli):
    cli("compare", "workload=rosenbrock", "optimizer=adamw,momentum", "train.steps=20", "out=run")
    for row in rows("run/comparison.csv"):
        assert float(row["mean"]) < 409 and "weight_decay" not in row["settings"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["teacher", "language"])
def test_a_workload_with_plenty_of_data_learns_without_overfitting(cli, name):
    cli(f"workload={name}", "out=run")
    ended, first_loss = summary("run"), column("run/metrics.csv", "train_loss")[0]
    assert ended["val_loss"] == pytest.approx(ended["train_loss"], rel=0.1)
    assert ended["val_loss"] < 0.6 * first_loss


def test_a_workload_may_give_one_optimizer_its_own_range(refused):
    def space(*overrides):
        request = read_request(Arguments([*overrides, "scheduler=constant"]))
        return search_space(request.drafts(request.points())[0])

    wider = {"optimizer.lr": Interval(0.01, 3, log=True)}
    assert space("workload=language", "optimizer=momentum") == space("optimizer=momentum") | wider
    assert space("workload=language", "optimizer=sgd") == space("optimizer=sgd")
    Path("conf/workload/typo.yaml").write_text("optimizer: {_search_: {only: {moun: {lr: null}}}}")
    assert "Did you mean muon?" in refused("workload=typo")
