"""muP: the MLP against the `mup` package, the coordinate check of each rule, and what is saved."""

import copy
import math

import mup
import pytest
import torch
from torch import nn
from torch.nn import functional

from optrun._rules import find_rule
from optrun._schema import presets
from tests.support.configs import specs_for, write
from tests.support.datasets import data_of
from tests.support.folders import assert_same_results, column, probed, summary, weights
from tests.support.plain_gpt import PlainGPT, loss_on
from tests.support.plans import first_spec_in
from tests.support.tasks import OPTIMIZERS, SMALL_TEXT, TASK, TINY, TINY_GPT
from tests.support.trainers import finish, trainer_for

pytestmark = pytest.mark.usefixtures("no_figures")


def has_a_rule(name):
    preset = presets.load_preset("optimizer", name)
    rule = find_rule(preset["_target_"])
    return rule.mup_factor((8, 8), (4, 4), rule.check(presets.option_values(preset))) is not None


ALLOWED = list(filter(has_a_rule, OPTIMIZERS))


def mlp_of(widths, readout=nn.Linear):
    first, second = widths
    return nn.Sequential(
        nn.Linear(6, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU(), readout(second, 6)
    )


def packages_mlp(widths, base_widths):
    net = mlp_of(widths, mup.MuReadout).double()
    return mup.set_base_shapes(net, mlp_of(base_widths, mup.MuReadout))


def test_the_first_weights_have_the_packages_spread():
    ours = trainer_for(*TASK, "model.hidden=[512,256]", "model.base_width=64").objective.initial_weights
    torch.manual_seed(0)
    nets = [packages_mlp((512, 256), (64, 32)).state_dict() for _ in range(8)]
    for name in nets[0]:
        found, expected = (
            torch.cat(drawn).abs().max().item()
            for drawn in ([ours(seed)[name] for seed in range(8)], [net[name] for net in nets])
        )
        assert found == pytest.approx(expected, rel=0.1), name


@pytest.mark.parametrize(
    ("optimizer", "theirs", "options"),
    [
        ("adam", mup.MuAdam, {}),
        ("adamw", mup.MuAdamW, {"weight_decay": 0.3}),
        ("momentum", mup.MuSGD, {"momentum": 0.9, "weight_decay": 0.01}),
    ],
)
def test_the_mlp_trains_as_the_packages(optimizer, theirs, options):
    task = (*TASK, "model.hidden=[24,12]", "model.base_width=8", "train.precision=float64")
    decay = f"optimizer.weight_decay={options.get('weight_decay', 0)}"
    trainer = trainer_for(*task, f"optimizer={optimizer}", decay, "optimizer.lr=0.01,0.03")
    x, y = map(torch.tensor, data_of(trainer.specs[0]).train)
    for trial, saved in finish(trainer).items():
        net = packages_mlp((24, 12), (8, 4))
        net.load_state_dict(trainer.objective.initial_weights(0))
        stepper = theirs(net.parameters(), lr=trainer.specs[trial].optimizer.lr, **options)
        for rows in trainer.objective.draw(0, 0, 20):
            stepper.zero_grad()
            functional.cross_entropy(net(x[rows].double()), y[rows]).backward()
            stepper.step()
        plain = mlp_of((24, 12)).double()
        plain.load_state_dict(saved)
        torch.testing.assert_close(plain(x.double()), net(x.double()), rtol=0, atol=1e-9)


def changes_of_outputs(*overrides):
    """Return how far some steps move each layer's outputs on a fixed batch, as a root mean square."""
    trainer, outputs = trainer_for(*overrides, "train.steps=8", "train.eval_examples=4"), []
    objective = trainer.objective
    x, _ = next(objective.feed.training_batches(1))
    first, last = objective.initial_weights(0), objective.model.weights_in(finish(trainer)[0])
    for state in (first, last):
        model, seen = copy.copy(objective.model), {}
        model.watcher = seen.__setitem__
        model.predict({name: tensor[None].float() for name, tensor in state.items()}, x)
        outputs.append(seen)
    return {
        name: (outputs[1][name] - before).square().mean().sqrt().item() for name, before in outputs[0].items()
    }


# Each with the narrow width, which is the base, and a key that sets the width.
FAMILIES = {
    "mlp": (TASK, 64, "model.hidden=[{0},{0},{0}]"),
    "gpt": ((*SMALL_TEXT, "model=gpt", "model.layers=1"), 32, "model.width={}"),
    "llama": (
        (*SMALL_TEXT, "model=llama", "model.layers=1", "model.head_width=8"),
        32,
        "model.width={}",
    ),
}
GROWTH = 8
# A rule that was off by √m would give 0.5, and the wrong one 1. Widths this small leave up to 0.26.
MOST_SLOPE = 0.3


def steepest_slope(family, *options, with_mup=True):
    """Return the greatest power of the width, up or down, with which a layer's change goes."""
    task, base, width = FAMILIES[family]
    base_width = f"model.base_width={base if with_mup else 'null'}"
    narrow, wide = (
        changes_of_outputs(*task, *options, base_width, width.format(base * m)) for m in (1, GROWTH)
    )
    return max(abs(math.log(wide[layer] / narrow[layer], GROWTH)) for layer in narrow)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "name",
    [*ALLOWED, "muon optimizer.lr_scaling=match_rms_adamw"],
)
def test_each_allowed_optimizer_passes_the_coordinate_check(family, name):
    assert steepest_slope(family, *f"optimizer={name}".split(), "optimizer.lr=0.001") < MOST_SLOPE


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["adamw", "momentum"])
def test_the_coordinate_check_fails_without_mup(family, name):
    assert steepest_slope(family, f"optimizer={name}", "optimizer.lr=0.001", with_mup=False) > 0.5


@pytest.mark.slow
def test_the_probe_shows_the_coordinate_check(cli):
    task = (*TASK, "train.steps=4", "optimizer.lr=0.05", "train.probes=[activations]")
    cli("-m", *task, "model.base_width=null,32", "model.hidden=[32,32],[512,512]", "out=run")
    plain, wide, _, scaled = (probed(f"run/{trial}")[3, "activation_rms", "2"] for trial in range(4))
    assert wide > 3 * plain and scaled == pytest.approx(plain, rel=0.3)


@pytest.mark.parametrize("name", ["adamw", "momentum", "muon"])
@pytest.mark.parametrize(("task", "width"), [(TINY, 6), (TINY_GPT, 8)], ids=["mlp", "gpt"])
def test_at_the_base_width_nothing_changes(cli, task, width, name):
    cli(*task, f"optimizer={name}", "out=plain")
    cli(*task, f"optimizer={name}", f"model.base_width={width}", "out=mup")
    assert_same_results("plain", "mup")


@pytest.mark.parametrize("qk_norm", [False, True])
def test_the_saved_model_is_a_plain_one_and_starts_another_run(cli, qk_norm):
    task = (
        *TINY_GPT,
        "model.width=12",
        "model.base_width=4",
        f"model.qk_norm={qk_norm}",
        "model.init_std=0.5",
    )
    cli(*task, "out=run")
    data = data_of(first_spec_in("run"))
    net = PlainGPT(data.outputs, 6, width=12, qk_norm=qk_norm)
    net.load_state_dict(weights("run"))
    windows = torch.tensor([*data.test.x, data.test.y[-1]], dtype=torch.int64).unfold(0, 7, 6)
    assert summary("run")["test_loss"] == pytest.approx(loss_on(net, windows).item(), rel=1e-5)
    cli(*task, "model.weights=run/model.pt", "optimizer.lr=0", "out=again")
    assert summary("again")["test_loss"] == pytest.approx(summary("run")["test_loss"], rel=1e-5)


def test_attention_falls_with_the_width_of_a_head():
    def scale(*options):
        return trainer_for(*TINY_GPT, "model.base_width=8", *options).objective.model.config.attention_scale

    assert scale() == 0.5 and scale("model.width=32") == 0.125
    assert scale("model.width=32", "model.head_width=4") == 0.5


def test_decay_keeps_its_effect_on_a_weight_or_its_share_of_the_gradient():
    def factors(name):
        [spec] = specs_for(*TASK, "model.hidden=[16,16]", "model.base_width=4", f"optimizer={name}")
        return [found[:2] for found in spec.treatments(["0.weight", "2.weight", "4.bias"]).values()]

    assert factors("adamw") == [(1, 1), (0.25, 4), (1, 1)]
    assert factors("adam") == [(1, 0.25), (0.25, 1), (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS) - set(ALLOWED)))
def test_an_optimizer_without_a_rule_is_refused(refused, name):
    assert f"optimizer={name} has no known rule" in refused(*TINY, "model.base_width=3", f"optimizer={name}")


RULES = """
import optrun

def signs(p):
    return p.grad.sign()

@optrun.rule
def undeclared(p):
    return signs(p)

@optrun.rule(mup="adam")
def by_name(p):
    return signs(p)

@optrun.rule(mup=lambda shape, base: base[1] / shape[1] if len(shape) == 2 and shape[0] != base[0] else 1)
def by_function(p):
    return signs(p)

@optrun.rule(mup=lambda shape, base: base[1] / shape[1])
def for_matrices(p):
    return signs(p)

@optrun.rule(mup=lambda shape, base: -1)
def uphill(p):
    return signs(p)
"""


@pytest.mark.slow
def test_a_rule_of_the_users_declares_its_own_scaling(cli, refused):
    write("my_rules.py", RULES)
    task = (
        *TASK,
        "model.hidden=[12,12]",
        "model.base_width=3",
        "optimizer.lr=0.01",
        "train.precision=float64",
    )
    cli(*task, "optimizer=lion", "optimizer.beta1=0", "out=lion")
    for name in ("by_name", "by_function"):
        cli(*task, f"optimizer=my_rules.{name}", f"out={name}")
        assert column(f"{name}/metrics.csv", "train_loss") == pytest.approx(
            column("lion/metrics.csv", "train_loss")
        )
    assert 'rule(mup="adam")' in refused(*task, "optimizer=my_rules.undeclared")
    assert "for 0.bias, mup((12,), (3,)) raises IndexError" in refused(
        *task, "optimizer=my_rules.for_matrices"
    )
    assert "gives -1" in refused(*task, "optimizer=my_rules.uphill")
    assert "no known rule" in refused(*task, "optimizer=torch.optim.Adam")


def test_a_model_without_a_width_is_refused(refused):
    assert "no width" in refused(*TASK, "model.hidden=[]", "model.base_width=3")
