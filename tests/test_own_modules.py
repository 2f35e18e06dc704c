"""A module of the user's trains as it would in a torch loop."""

from pathlib import Path

import pytest
import torch
from helpers import TASK, weights

MODULES = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Recomputing(nn.Module):
    def __init__(self, in_features, out_features, reentrant=None, stem=True):
        super().__init__()
        self.stem = nn.Linear(in_features, in_features) if stem else nn.Identity()
        self.body = nn.Sequential(nn.Linear(in_features, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh())
        self.head, self.reentrant = nn.Linear(8, out_features), reentrant

    def forward(self, x):
        if self.reentrant is None or not self.training:
            return self.head(self.body(self.stem(x)))
        return self.head(checkpoint(self.body, self.stem(x), use_reentrant=self.reentrant))
"""


@pytest.fixture(autouse=True)
def my_modules(empty_folder, no_figures):
    Path("my_modules.py").write_text(MODULES)


@pytest.mark.parametrize("optimizer", ["adam", "torch.optim.Adam"])
@pytest.mark.parametrize("reentrant", ["true", "false"])
def test_recomputing_layers_does_not_change_training(cli, optimizer, reentrant):
    task = ("-m", *TASK, "model=my_modules.Recomputing", f"optimizer={optimizer}", "seed=1,2")
    cli(*task, "out=plain")
    cli(*task, f"+model.reentrant={reentrant}", "out=recomputed")
    torch.testing.assert_close(weights("recomputed/1"), weights("plain/1"))


def test_a_checkpoint_that_would_give_no_gradients_is_named(cli):
    result = cli(
        *TASK, "model=my_modules.Recomputing", "+model.reentrant=true", "+model.stem=false", status=1
    )
    assert "use_reentrant=False" in result.err
