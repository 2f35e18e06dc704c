"""Sharpness and the noise scale, against exact values from plain torch."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from optrun._engine import probes
from tests.support.datasets import data_of
from tests.support.folders import probed, weights
from tests.support.plain_gpt import PlainGPT
from tests.support.plans import first_spec_in
from tests.support.tasks import TASK, TINY, TINY_GPT

pytestmark = pytest.mark.usefixtures("no_figures")
EXAMPLES = 150
MY_MODELS = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

def normed(in_features, out_features):
    layers = nn.Linear(in_features, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, out_features)
    return nn.Sequential(*layers)

def squared(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets) ** 2

class Partial(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.frozen, self.unused = nn.Linear(in_features, 4).requires_grad_(False), nn.Linear(2, 2)
        self.last, self.scale = nn.Linear(4, out_features), nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return self.scale * self.last(self.frozen(x).tanh())

class Checkpointed(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_features, 4), nn.Tanh(), nn.Linear(4, out_features))

    def forward(self, x):
        return checkpoint(self.layers, x, use_reentrant=False) if CHECKPOINTS else self.layers(x)

CHECKPOINTS = True

class Doubling(nn.Sequential):
    # Its loss in training is not that in evaluation, and a hook scales a gradient.
    def __init__(self, in_features, out_features):
        super().__init__(nn.Linear(in_features, 4), nn.Tanh(), nn.Linear(4, out_features))
        self[0].weight.register_hook(lambda grad: 3 * grad)

    def forward(self, x):
        return super().forward(x) * (2 if self.training else 1)

class Encoding(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(2, 2, 2, 0.0, batch_first=True, layer_norm_eps=1.0)

    def forward(self, x):
        return self.layer(x.view(-1, 3, 2)).flatten(1)

class Recurrent(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.lstm, self.last = nn.LSTM(1, 2, batch_first=True), nn.Linear(2, out_features)

    def forward(self, x):
        return self.last(self.lstm(x[..., None])[0][:, -1])
"""


class Exact:
    """A run's final model in plain torch, as a function of one vector."""

    def __init__(self, folder, module):
        data = data_of(spec := first_spec_in(Path(folder).parent))
        self.module = module.double().train()
        self.module.load_state_dict(weights(folder))
        x, y = (torch.tensor(np.array(array)) for array in data.train)
        if context := spec.data.choice.options.get("context"):
            x, y = (tokens[: len(x) // context * context].long().view(-1, context) for tokens in (x, y))
        self.population, rows = len(x), torch.arange(EXAMPLES) * len(x) // EXAMPLES
        self.x, self.y = x[rows] if context else x[rows].double(), y[rows]
        self.trained = {name: param for name, param in module.named_parameters() if param.requires_grad}
        self.point = nn.utils.parameters_to_vector(self.trained.values()).detach()

    def loss(self, point, rows=slice(None)):
        parts = point.split([param.numel() for param in self.trained.values()])
        tensors = {
            name: x.view_as(param) for x, (name, param) in zip(parts, self.trained.items(), strict=True)
        }
        outputs = torch.func.functional_call(self.module, tensors, self.x[rows])
        return functional.cross_entropy(outputs.flatten(0, -2), self.y[rows].flatten())

    def sharpness(self):
        with sdpa_kernel(SDPBackend.MATH):
            return torch.linalg.eigvalsh(torch.autograd.functional.hessian(self.loss, self.point))[-1].item()

    def noise_scale(self):
        grads = torch.stack([self.gradient([row]) for row in range(EXAMPLES)])
        trace = torch.cov(grads.T).trace().item()
        signal = (
            self.gradient(slice(None)).square().sum().item() - (1 / EXAMPLES - 1 / self.population) * trace
        )
        return trace / signal

    def gradient(self, rows):
        return torch.autograd.functional.jacobian(lambda point: self.loss(point, rows), self.point)


def mlp():
    return nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6))


def gpt():
    return PlainGPT(first_spec_in("run").problem.outputs, context=6, layers=1, width=4)


def own(name):
    def make():
        sys.path.insert(0, str(Path.cwd()))
        module = importlib.import_module("my_models")
        module.CHECKPOINTS = False
        return getattr(module, name)(6, 6)

    return (*TASK, f"model=my_models.{name}"), make


MODELS = {
    "mlp": (TINY, mlp),
    "recomputed": ((*TINY, "train.recompute=true"), mlp),
    "bfloat16": ((*TINY, "train.precision=bfloat16"), mlp),
    "torch optimizer": ((*TINY, "optimizer=torch.optim.Adam"), mlp),
    "gpt": ((*TINY_GPT, "model.width=4", "model.layers=1"), gpt),
    **{name: own(name) for name in ("Partial", "Checkpointed", "Recurrent", "Doubling", "Encoding")},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_trial_has_the_exact_values(cli, name):
    Path("my_models.py").write_text(MY_MODELS)
    task, make = MODELS[name]
    probes = ("train.probes=[sharpness,noise]", f"train.probe_examples={EXAMPLES}", "train.probe_every=20")
    assert "fails" not in cli("-m", *task, *probes, "optimizer.lr=0.003,0.01", "out=run").out
    for trial in ("run/0", "run/1"):
        exact, found = Exact(trial, make()), probed(trial)
        assert found[19, "sharpness", ""] == pytest.approx(exact.sharpness(), rel=0.002)
        assert found[19, "noise_scale", ""] == pytest.approx(exact.noise_scale(), rel=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", ["0", "0,1"])
@pytest.mark.parametrize("cause", ["batch statistics", "a loss that is no mean"])
def test_examples_that_have_a_loss_only_together_are_probed_in_batches(cli, cause, seeds):
    Path("my_models.py").write_text(MY_MODELS)
    has_norm = cause == "batch statistics"
    task, make = own("normed") if has_norm else ((*TINY, "train.loss=my_models.squared"), mlp)
    probes = ("train.probes=[sharpness,noise]", f"train.probe_examples={EXAMPLES}", "train.probe_every=20")
    cli("-m", *task, *probes, "train.batch_size=30", f"seed={seeds}", "out=run")
    exact, found = Exact("run/0", make()), probed("run/0")
    batches, power = np.random.default_rng(0).permutation(EXAMPLES).reshape(-1, 30), 1 if has_norm else 2
    for layer in exact.module.modules():
        layer.track_running_stats = False

    def losses(point):
        return torch.stack([exact.loss(point, rows) ** power for rows in batches])

    hessian = torch.autograd.functional.hessian(lambda point: losses(point).mean(), exact.point)
    assert found[19, "sharpness", ""] == pytest.approx(torch.linalg.eigvalsh(hessian)[-1].item(), rel=0.002)
    grads = torch.autograd.functional.jacobian(losses, exact.point)
    trace = 30 * torch.cov(grads.T).trace().item()
    signal = grads.mean(0).square().sum().item() - (1 / EXAMPLES - 1 / exact.population) * trace
    assert found[19, "noise_scale", ""] == pytest.approx(trace / signal, rel=0.002)


@pytest.mark.slow
def test_examples_in_chunks_give_the_same(cli, monkeypatch):
    task = (*TINY, "train.probes=[sharpness,noise]", "train.probe_examples=150", "train.probe_every=20")
    cli(*task, "out=whole")
    monkeypatch.setattr(probes, "_CHUNK_ACTIVATIONS", 100)
    monkeypatch.setattr(probes, "_CHUNK_VALUES", 700)
    cli(*task, "out=chunks")
    assert probed("chunks") == pytest.approx(probed("whole"), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "expected"), [("x**2 - 10 * y**2", 2), ("-(x**2) - 3 * y**2", -2), ("x + y", 0)]
)
def test_sharpness_is_the_largest_eigenvalue_and_not_the_largest_in_size(cli, function, expected):
    Path("my_surface.py").write_text(f"def f(x, y):\n    return {function}\n")
    cli(
        "workload=rosenbrock",
        "model.function=my_surface.f",
        "train.steps=1",
        "train.probes=sharpness",
        "out=a",
    )
    assert probed("a") == {(0, "sharpness", ""): pytest.approx(expected, rel=1e-4)}


@pytest.mark.slow
@pytest.mark.parametrize("lowest", [-0.1, -1, -30])
def test_the_largest_is_found_among_close_rivals(lowest):
    generator, trials = torch.Generator().manual_seed(1), 200
    spectra = torch.rand(trials, 3000, generator=generator) ** 8 * 0.7
    for row, spectrum in enumerate(spectra):
        places = torch.randperm(len(spectrum), generator=generator)[:4]
        spectrum[places] = torch.tensor([1, 0.97 - row / 1000, 0.75, lowest])
    spectra[0, 5] = torch.nan
    found = probes.largest_eigenvalues(lambda vector: spectra * vector, spectra)
    assert found[0].isnan() and (found[1:] - 1).abs().max() < 0.02


def test_the_largest_is_found_though_the_start_nearly_lacks_it():
    starts = []
    probes.largest_eigenvalues(lambda vector: starts.append(vector[0]) or vector, torch.zeros(1, 300))
    directions = torch.randn(300, 300, generator=torch.Generator().manual_seed(1))
    directions[:, 0] -= (directions[:, 0] @ starts[0] - 6e-5) * starts[0]  # where about 1 is usual
    basis = torch.linalg.qr(directions).Q
    spectrum = torch.cat([torch.tensor([40, 35, 16, 12, 6.5]), torch.linspace(1, -0.1, 295)])
    matrix = basis * spectrum @ basis.T
    found = probes.largest_eigenvalues(lambda vector: vector @ matrix, torch.zeros(1, 300))
    assert found.item() == pytest.approx(40, rel=0.002)


@pytest.mark.slow
def test_a_sample_estimates_the_noise_scale_of_all_examples(cli):
    task = ("-m", *TINY, "data.noise=8", "train.steps=1", "train.probes=noise", "data.seed=range(12)")
    for examples in (100, 100_000):
        cli(
            *task,
            f"train.probe_examples={examples}",
            "optimizer.lr=0",
            "model.hidden=[30]",
            f"out={examples}",
        )
    some, every = ([probed(f"{out}/{n}")[0, "noise_scale", ""] for n in range(12)] for out in (100, 100_000))
    assert np.median(np.divide(some, every)) == pytest.approx(1, abs=0.1)


def test_where_a_sample_shows_no_signal_the_noise_scale_is_empty(cli):
    task = ("data=regression", "model=linear", "train.steps=300", "scheduler=cosine", "optimizer.lr=0.05")
    cli(*task, "train.probes=noise", "train.probe_examples=8", "out=run")
    values = list(probed("run").values())
    assert None in values and all(value is None or value > 0 for value in values)


def test_a_surfaces_noise_scale_is_that_of_its_added_noise(cli):
    task = ("workload=rosenbrock", "model.function=quadratic", "train.steps=1", "train.probes=noise")
    cli("-m", *task, "model.noise=0,3", "out=run")
    x, y = weights("run/1")["point"].tolist()
    assert probed("run/0")[0, "noise_scale", ""] == 0
    assert probed("run/1")[0, "noise_scale", ""] == pytest.approx(2 * 9 / ((2 * x) ** 2 + (20 * y) ** 2))


@pytest.mark.slow
def test_sharpness_rises_to_the_edge_of_stability_and_stays(cli):
    cli("experiment=edge_of_stability", "train.steps=5000", "out=run")
    over_the_edge = {step: value * 0.05 / 2 for (step, _, _), value in probed("run").items()}
    assert over_the_edge[49] < 0.25
    late = [ratio for step, ratio in over_the_edge.items() if step > 3000]
    assert np.median(late) == pytest.approx(1, abs=0.03)
    assert min(late) > 0.9 and max(late) < 1.2  # the second largest eigenvalue is at 0.87
