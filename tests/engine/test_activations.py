"""The probe `activations`, against hooks on plain modules."""

import pytest
import torch
from torch import nn

from tests.support.configs import write
from tests.support.datasets import data_of
from tests.support.figures import legend_of, y_labels
from tests.support.folders import probed, weights
from tests.support.plain_gpt import PlainGPT
from tests.support.plans import first_spec_in, stacks_in
from tests.support.tasks import TASK, TINY, TINY_GPT

PROBED = ("train.probes=[activations]", "train.probe_every=20", "train.probe_examples=9999")
LLAMA = {"norm": "rms", "positions": "rope", "mlp": "swiglu", "tie_embeddings": False}


def by_hooks(net, x):
    found = {}
    for name, layer in net.named_modules():
        if isinstance(layer, nn.Linear | nn.Embedding):
            layer.register_forward_hook(
                lambda _, inputs, y, name=name: found.update({name: y.square().mean().sqrt().item()})
            )
    net(x)
    return found


def measured(folder):
    return {layer: value for (_, name, layer), value in probed(folder).items() if name == "activation_rms"}


@pytest.mark.slow
@pytest.mark.parametrize("seeds", ["0", "1,0"])
@pytest.mark.parametrize("model", ["model.hidden=[6]", "model=my_mlp.net"])
def test_an_mlp_and_a_module_alone_and_stacked(cli, no_figures, model, seeds):
    write(
        "my_mlp.py",
        "from torch.nn import *\ndef net(): return Sequential(Linear(6, 6), ReLU(True), Linear(6, 6))",
    )
    cli("-m", *TASK, model, *PROBED, f"seed={seeds}", "out=run")
    assert len(stacks_in("run")) == 1
    x = torch.tensor(data_of(first_spec_in("run")).train.x)
    for trial in range(len(seeds.split(","))):
        net = nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6))
        net.load_state_dict(weights(f"run/{trial}"))
        assert measured(f"run/{trial}") == pytest.approx(by_hooks(net, x), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "options"), [("gpt", {}), ("llama", LLAMA)])
def test_a_transformer_in_several_chunks(cli, no_figures, monkeypatch, in_process, model, options):
    monkeypatch.setattr("optrun._engine.probes._CHUNK_ACTIVATIONS", 200_000)
    cli("-m", *TINY_GPT, f"model={model}", *PROBED, "train.recompute=true", "seed=0,1", "out=run")
    data = data_of(first_spec_in("run"))
    net = PlainGPT(data.outputs, 6, **options)
    net.load_state_dict(weights("run/1"))
    expected = by_hooks(net, torch.tensor(data.train.x, dtype=torch.int64).unfold(0, 6, 6))
    if model == "gpt":
        expected["transformer.wpe"] = net.transformer.wpe.weight.square().mean().sqrt().item()
    assert measured("run/1") == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_layers_that_are_named_by_numbers_are_drawn(cli, saved):
    cli("-m", *TINY, *PROBED, "model.hidden=[4],[8]", "out=run")
    cli("plot", "run", "plot.x=model.hidden", "plot.y=activation_rms")
    for name in ("tensors.png", "plot.png"):
        assert y_labels(saved[name])[0] == "Activation RMS" and legend_of(saved[name])[:2] == ["0", "2"]


def test_a_surface_has_no_layers(refused):
    assert "no layers" in refused("workload=rosenbrock", "train.probes=[activations]")
