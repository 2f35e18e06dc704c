"""optrun under Lightning and its LightningCLI."""

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.cli import LightningCLI, OptimizerCallable

from optrun import optim


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)


class LineWithRoles(Line):
    def __init__(self, optimizer: OptimizerCallable):
        super().__init__()
        self.optimizer = optimizer

    def configure_optimizers(self):
        return self.optimizer(self)


def configured(*words):
    arguments = [*words, "--trainer.logger=false", "--trainer.accelerator=cpu"]
    return LightningCLI(
        Line, args=arguments, run=False, seed_everything_default=0
    ).model.configure_optimizers()


pytestmark = pytest.mark.filterwarnings("ignore:LightningCLI's args")


@pytest.mark.slow
@pytest.mark.parametrize("name", optim.__all__[2:])
def test_each_class_is_made_with_its_own_defaults(name):
    # Bare parameters have no roles, for which a preset with Hyperball asks.
    words = (f"--optimizer=optrun.optim.{name}", "--optimizer.clip_norm=2", "--optimizer.hyperball=[]")
    made, expected = configured(*words), getattr(optim, name)([torch.ones(1)], clip_norm=2, hyperball=[])
    assert made.get_config() | {"seed": 0} == expected.get_config() | {"seed": 0}


def test_options_of_every_type_and_the_scheduler():
    options = (
        "betas=[0.5,0.75]",
        "always_adapt=false",
        "average=ema",
        "lookahead_steps=3",
        "weight_decay=0.25",
    )
    schedule = (
        "--lr_scheduler=optrun.optim.LRScheduler",
        "--lr_scheduler.name=linear",
        "--lr_scheduler.total_steps=4",
    )
    [made], [scheduler] = configured(
        "--optimizer=optrun.optim.LAMB", *(f"--optimizer.{option}" for option in options), *schedule
    )
    expected = {"beta1": 0.5, "beta2": 0.75, "always_adapt": False, "average": "ema", "lookahead_steps": 3}
    expected |= {"weight_decay": 0.25}
    assert {key: made.get_config()[key] for key in expected} == expected
    scheduler.step()
    assert made.get_lr() == pytest.approx(0.00075)


def test_patterns_need_the_module_to_make_its_optimizer():
    options = (
        "=optrun.optim.LAMB",
        ".exclude_from_weight_decay=[role:bias]",
        ".lr_multipliers={'role:bias': 2}",
    )
    with pytest.raises(ValueError, match="no tensor has a role"):
        configured(*(f"--optimizer{option}" for option in options))
    arguments = [*(f"--model.optimizer{option}" for option in options), "--trainer.logger=false"]
    cli = LightningCLI(LineWithRoles, args=arguments, run=False, auto_configure_optimizers=False)
    config = cli.model.configure_optimizers().get_config()
    assert config["exclude_from_weight_decay"] == ["role:bias"]
    assert config["lr_multipliers"] == [["role:bias", 2]]


@pytest.mark.parametrize("name", ["plateau", "paddle_plateau"])
def test_a_plateau_needs_only_a_monitor(name):
    class Stuck(Line):
        def training_step(self, batch):
            self.log("stuck", 1.0)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            optimizer = optim.SGD(self, lr=1)
            scheduler = optim.LRScheduler(optimizer, name, patience=1, factor=0.5)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "stuck"}}

    trainer = Trainer(max_epochs=5, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Stuck(), torch.utils.data.DataLoader(torch.ones(1, 1)))
    assert trainer.optimizers[0].get_lr() == 0.25
