"""What people write without optrun: a torch.optim loop under Hydra's multirun.

It trains on random numbers and does not evaluate, save or draw, all of which favours it.
"""

from itertools import pairwise
from pathlib import Path

import hydra
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from torch import nn

ConfigStore.instance().store("loop", {"widths": [2, 32, 32, 3], "batch": 64, "steps": 2000, "lr": 1e-3})


@hydra.main(None, "loop", version_base="1.3")
def train(config):
    widths, steps = list(config.widths), config.steps
    inputs, labels = torch.randn(4000, widths[0]), torch.randint(widths[-1], (4000,))
    net = nn.Sequential(*(part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())))[:-1]
    optimizer = torch.optim.AdamW(net.parameters(), config.lr)
    schedule, log = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), []
    for step, rows in enumerate(torch.randint(4000, (steps, config.batch))):
        loss = nn.functional.cross_entropy(net(inputs[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.append(f"{step},{schedule.get_last_lr()[0]},{loss.item()}\n")
        schedule.step()
    Path(HydraConfig.get().runtime.output_dir, "metrics.csv").write_text("".join(log))


if __name__ == "__main__":
    train()
