"""A torch optimizer of the user's trains as it would in a torch loop."""

from importlib import import_module
from pathlib import Path

import pytest
import pytorch_optimizer
import torch

from tests.support.configs import specs_for
from tests.support.folders import column, summary, weights
from tests.support.plain_loop import PlainLoop
from tests.support.plans import first_spec_in
from tests.support.tasks import SMALL_TEXT, TASK, TINY, TINY_GPT

CODE = """
import pytorch_optimizer
import torch
from torch import nn


def net():
    return nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6))


def normed():
    return nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.2), net())


def muon(model, lr=0.02):
    matrices = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)]
    rest = [tensor for tensor in model.parameters() if tensor.ndim < 2]
    groups = [{"params": matrices, "use_muon": True}, {"params": rest, "use_muon": False}]
    return pytorch_optimizer.Muon(groups, lr=lr)


def only_tables(model):
    tables = [layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)]
    return torch.optim.SGD(tables, lr=0.1)


class Listening(torch.optim.SGD):
    def __init__(self, params, model, lr=0.1):
        super().__init__(params, lr)
        self.last = model[-1] if isinstance(model, nn.Sequential) else model
        self.last.register_forward_hook(self.listen)

    def listen(self, layer, inputs, outputs):
        if layer.training:
            self.scale = inputs[0].detach().square().mean()

    def step(self):
        self.last.weight.grad /= self.scale
        super().step()


class Growing(torch.optim.SGD):
    def __init__(self, params, lr=0.01):
        super().__init__(params, lr=lr)

    def step(self, closure=None):
        super().step(closure)
        self.param_groups[0]["lr"] *= 1.1


class Clearing(torch.optim.SGD):
    def step(self, closure):
        self.zero_grad()
        super().step(closure)


class Decaying(torch.optim.SGD):
    def zero_grad(self):
        for tensor in self.param_groups[0]["params"]:
            if tensor.grad is not None:
                tensor.grad *= 0.5


class ByIdentity(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.spared = {id(tensor) for tensor in self.param_groups[0]["params"] if tensor.ndim == 1}

    def step(self):
        super().step()
        for tensor in self.param_groups[0]["params"]:
            tensor.data *= 1 if id(tensor) in self.spared else 0.9


class Forwarding(pytorch_optimizer.Prodigy):
    def __init__(self, params, **options):
        super().__init__(params, **options)


class Lenient(torch.optim.SGD):
    def __init__(self, params, **options):
        super().__init__(params, lr=0.1)
        self.param_groups[0].update(lr_multipliers=options.get("lr_multipliers"))


def undecided(params, lr=None):
    return torch.optim.Optimizer(params, {"lr": lr})


def deciding(params, lr=None):
    return torch.optim.SGD(params, lr or 0.3)


def demanding(params, lr):
    return torch.optim.SGD(params, lr)
"""
SAM = ("optimizer=pytorch_optimizer.SAM", "+optimizer.base_optimizer=torch.optim.SGD")
PAUSED = ("train.checkpoint_every=5", "train.eval_every=5")


@pytest.fixture(autouse=True)
def my_code(empty_folder, no_figures):
    Path("my_code.py").write_text(CODE)


def mine(name):
    return getattr(import_module("my_code"), name)


def sam(model):
    return pytorch_optimizer.SAM(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01)


# The command's words, the same optimizer for a loop, and how its own documentation steps it.
OPTIMIZERS = {
    "SAM": (
        (*SAM, "optimizer.lr=0.1", "+optimizer.momentum=0.9", "+optimizer.weight_decay=0.01"),
        sam,
        lambda optimizer, closure: (closure(), optimizer.step(closure)),
    ),
    "SophiaH": (
        ("optimizer=pytorch_optimizer.SophiaH", "+optimizer.update_period=3", "train.create_graph=true"),
        lambda model: pytorch_optimizer.SophiaH(model.parameters(), update_period=3),
        None,
    ),
    "Muon": (("optimizer=my_code.muon",), lambda model: mine("muon")(model), None),
    "Prodigy": (
        ("optimizer=pytorch_optimizer.Prodigy", "+optimizer.d0=0.001"),
        lambda model: pytorch_optimizer.Prodigy(model.parameters(), d0=0.001),
        None,
    ),
    "LBFGS": (
        (
            "optimizer=torch.optim.LBFGS",
            "optimizer.lr=0.1",
            "+optimizer.max_iter=2",
            "+optimizer.history_size=1",
        ),
        lambda model: torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=2, history_size=1),
        lambda optimizer, closure: optimizer.step(closure),
    ),
    "Growing": (("optimizer=my_code.Growing",), lambda model: mine("Growing")(model.parameters()), None),
    "Clearing": (
        ("optimizer=my_code.Clearing",),
        lambda model: mine("Clearing")(model.parameters()),
        lambda optimizer, closure: optimizer.step(closure),
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("model", ["built-in", "normed"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_equals_a_plain_loop_after_a_resume(cli, interrupted, name, model):
    words, make, step = OPTIMIZERS[name]
    task = TINY if model == "built-in" else (*TASK, "model=my_code.normed")
    interrupted(*task, *words, *PAUSED, "train.precision=float64", "out=run")
    cli("resume", "run")
    torch.manual_seed(0)
    net = mine("net" if model == "built-in" else "normed")().double()
    loop, optimizer = PlainLoop(first_spec_in("run"), net), make(net)
    for closure in loop.closures(create_graph=name == "SophiaH"):
        if step:
            step(optimizer, closure)
        else:
            closure()
            optimizer.step()
    loop.assert_equals("run", tolerance=1e-6)


def test_an_optimizers_own_zero_grad_acts(cli):
    cli(*TINY, "optimizer=my_code.Decaying", "optimizer.lr=0.1", *PAUSED, "out=run")
    torch.manual_seed(0)
    net = mine("net")()
    loop, optimizer = PlainLoop(first_spec_in("run"), net), mine("Decaying")(net.parameters(), lr=0.1)
    net.zero_grad = optimizer.zero_grad
    loop.train(optimizer).assert_equals("run")


def test_an_optimizer_that_a_pickle_would_change_trains_without_checkpoints(cli):
    assert "trains otherwise" in " ".join(
        cli(*TINY, "optimizer=my_code.ByIdentity", *PAUSED, "out=run").out.split()
    )
    torch.manual_seed(0)
    net = mine("net")()
    PlainLoop(first_spec_in("run"), net).train(mine("ByIdentity")(net.parameters())).assert_equals("run")


def test_an_optimizer_may_listen_to_a_module_of_the_users(cli):
    cli(*TASK, "model=my_code.net", "optimizer=my_code.Listening", *PAUSED, "out=run")
    torch.manual_seed(0)
    net = mine("net")()
    PlainLoop(first_spec_in("run"), net).train(mine("Listening")(net.parameters(), net)).assert_equals("run")


def test_an_optimizer_that_would_listen_to_a_built_in_model_is_refused(refused):
    assert "needs a module of your own" in refused(*TINY, "optimizer=my_code.Listening")


def test_a_built_in_model_has_layers_of_torchs_classes(cli):
    cli(*TINY_GPT, "optimizer.lr=0", "out=start")
    cli(*TINY_GPT, "optimizer=my_code.only_tables", "out=run")
    moved = {name for name, tensor in weights("run").items() if not tensor.equal(weights("start")[name])}
    assert moved == {"transformer.wte.weight", "transformer.wpe.weight", "lm_head.weight"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", [TINY_GPT, (*TINY, "train.accumulate=2"), (*TASK, "model=cnn"), ("workload=rosenbrock",)]
)
def test_every_problem_has_gradients_with_a_graph(cli, task):
    words = (*task, "optimizer=pytorch_optimizer.AdaHessian", "optimizer.lr=0.001", "train.steps=3")
    assert "Add train.create_graph=true" in cli(*words, status=1).err
    cli(*words, "train.create_graph=true", "+optimizer.clip_norm=1", "out=run")
    assert summary("run")["status"] == "completed"


def test_a_graph_that_cannot_be_had_or_used_is_refused(refused):
    task = (*TINY, "train.create_graph=true")
    assert "no second derivative" in refused(*task, "optimizer=torch.optim.SGD", "train.recompute=true")
    assert "train.create_graph" in refused(*task, "optimizer=adam")


def test_a_schedule_scales_a_rate_that_the_optimizer_sets(cli):
    task = (*TINY, "optimizer=my_code.Growing", *PAUSED)
    cli(*task, "scheduler=exponential", "scheduler.gamma=0.8", "out=run")
    torch.manual_seed(0)
    net = mine("net")()
    loop, optimizer = PlainLoop(first_spec_in("run"), net), mine("Growing")(net.parameters())
    scheduler, rates = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8), []
    for closure in loop.closures():
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step(closure)
        scheduler.step()
    loop.assert_equals("run")
    assert column("run/metrics.csv", "lr") == pytest.approx(rates)


@pytest.mark.parametrize(
    ("words", "rate"),
    [
        (["optimizer=pytorch_optimizer.Prodigy"], 1),
        (["optimizer=torch.optim.Adagrad"], 0.01),
        (["optimizer=optrun.optim.Lion"], 1e-4),
        (["optimizer=my_code.Forwarding"], 1),
        ([SAM[0], "+optimizer.base_optimizer=torch.optim.Adadelta"], 1),
        (["optimizer=my_code.only_tables"], 1),
        (["optimizer=my_code.demanding"], 0.001),
        (["optimizer=my_code.deciding"], 0.3),
        (["optimizer=torch.optim.Adagrad", "optimizer.lr=0.5"], 0.5),
    ],
)
def test_its_own_default_rate_holds(words, rate):
    assert specs_for(*TINY, *words)[0].optimizer.lr == rate


def test_a_default_rate_that_is_no_number_is_refused(refused):
    assert "Give optimizer.lr" in refused(*TINY, "optimizer=my_code.undecided")
    assert "base_optimizer" in refused(*TINY, SAM[0])


@pytest.mark.slow
def test_the_rate_of_a_function_without_one_is_a_factor(cli):
    task = (*SMALL_TEXT, "model=gpt", "model.width=8", "optimizer=my_code.only_tables", "train.steps=1")
    for factor in (0, 1, 3):
        cli(*task, f"optimizer.lr={factor}", f"out={factor}")
    start, once, thrice = (weights(name)["transformer.wpe.weight"] for name in "013")
    assert not once.equal(start)
    torch.testing.assert_close(thrice - start, 3 * (once - start))


@pytest.mark.parametrize(
    "option",
    [
        "optimizer.lr=0.3",
        "+optimizer.weight_decay=0.1",
        "+optimizer.lr_multipliers=[[bias,2]]",
        "+optimizer.beta1=0.5",
    ],
)
def test_an_option_that_kwargs_swallow_is_refused(refused, option):
    key = option.lstrip("+").partition("=")[0]
    assert f"{key}: my_code.Lenient takes it only" in refused(*TINY, "optimizer=my_code.Lenient", option)


def test_a_swallowed_rate_is_refused_in_a_sweep_that_ends_at_the_classes_own(cli, refused):
    cli(*TINY, "optimizer=my_code.Lenient")
    assert "optimizer.lr" in refused("-m", *TINY, "optimizer=my_code.Lenient", "optimizer.lr=0.01,0.1")


def test_an_option_that_kwargs_pass_on_need_not_change_the_numbers(cli):
    cli(*TINY, *SAM, "+optimizer.differentiable=false")


def test_an_option_that_is_only_copied_into_the_groups_is_refused(refused):
    assert "optimizer.beta1" in refused(*TINY, "optimizer=pytorch_optimizer.Lion", "+optimizer.beta1=0.1")


@pytest.mark.slow
def test_an_optimizer_without_a_rate_takes_none(cli, refused):
    cli(*TINY, "optimizer=pytorch_optimizer.AliG")
    assert "optimizer.lr" in refused(*TINY, "optimizer=pytorch_optimizer.AliG", "optimizer.lr=0.1")


@pytest.mark.slow
def test_a_class_that_needs_groups_or_a_made_optimizer_asks_for_a_function(cli, refused):
    wrapper = ("optimizer=pytorch_optimizer.Lookahead", "+optimizer.optimizer=torch.optim.Adam")
    assert "f(params, lr)" in refused(*TINY, *wrapper)
    assert "needs parameter groups" in cli(*TINY, "optimizer=pytorch_optimizer.Muon", status=1).err


def test_the_class_that_a_wrapper_wraps_is_the_users_code(interrupted, refused):
    interrupted(*TINY, SAM[0], "+optimizer.base_optimizer=my_code.Growing", *PAUSED, "out=run")
    Path("my_code.py").write_text(CODE.replace("1.1", "1.25"))
    assert "(my_code.py) has changed" in refused("resume", "run")
