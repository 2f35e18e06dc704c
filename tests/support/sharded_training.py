"""One of the processes of test_sharding.py. It fails if a sharded model trains unlike a whole one."""

import sys
from functools import partial

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from optrun import optim
from tests.support.tasks import CORE

STAGES = {"clip_norm": 0.1, "clip_norm_per_tensor": 0.08, "average": "ema", "lookahead_steps": 2}


def build(name, options, mesh=None):
    # These sizes give unequal shards, and one that is empty.
    torch.manual_seed(0)
    layers = [torch.nn.Linear(5, 5), torch.nn.Tanh(), torch.nn.Linear(5, 5), torch.nn.Linear(5, 1)]
    net = torch.nn.Sequential(*layers).double()
    if mesh:
        fully_shard(net, mesh=mesh)
    return net, optim.create(name, net, **options)


def train(net, optimizer, steps):
    for step in steps:
        x = torch.randn(16, 5, generator=torch.Generator().manual_seed(step)).double()
        optimizer.step(partial(backward, net, x, step))
        optimizer.zero_grad()


def backward(net, x, step):
    (net(x) - x[:, :1].sin()).square().mean().backward()
    # The noise gives each gradient full rank, without which its eigenbasis is arbitrary.
    for index, param in enumerate(net.parameters()):
        param.grad += 0.01 * (param.detach() * (100 + index + step)).sin()


def state_of(net, optimizer):
    model_state, optimizer_state = get_state_dict(net, optimizer)
    return {"model": model_state, "optimizer": optimizer_state}


def compare(name, options, mesh):
    whole, sharded, resumed = build(name, options), build(name, options, mesh), build(name, options, mesh)
    train(*whole, range(5))
    train(*sharded, range(3))
    folder = f"{name}{len(options)}"
    dcp.save(state_of(*sharded), checkpoint_id=folder)
    loaded = state_of(*resumed)
    dcp.load(loaded, checkpoint_id=folder)
    set_state_dict(*resumed, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
    train(*resumed, range(3, 5))
    for switch in ("eval", "train"):
        getattr(whole[1], switch)()
        getattr(resumed[1], switch)()
        gathered = [param.full_tensor() for param in resumed[0].parameters()]
        torch.testing.assert_close(gathered, list(whole[0].parameters()), msg=lambda text: f"{name}: {text}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for name in CORE:
        compare(name, {}, mesh)
    for name in ("adamw", "lamb", "muon"):
        compare(name, STAGES, mesh)
    for name in ("adamw", "lamb"):
        compare(name, {"cautious": True, "cautious_decay": True, "weight_decay_mode": "decoupled"}, mesh)
    for name in ("adamw", "muon"):
        compare(name, {"hyperball": ["role:hidden"]}, mesh)
    compare("adamw", {"sam_rho": 0.3, "lr": 0.02}, mesh)
    compare("adamw", {"clip_norm": 0.01, "clip_norm_type": "inf"}, mesh)
    dist.destroy_process_group()
