"""What a newcomer types either does what was meant, or gets the right hint."""

import inspect
import re
from pathlib import Path

import pytest
import torch

from tests.support.configs import specs_for
from tests.support.folders import rows
from tests.support.tasks import TINY


def classes_in(module, base):
    found = inspect.getmembers(module, lambda member: inspect.isclass(member) and issubclass(member, base))
    return [name for name, member in found if member is not base and not name.startswith("_")]


TORCH_NAMES = [
    *(("optimizer", name) for name in classes_in(torch.optim, torch.optim.Optimizer)),
    *(
        ("scheduler", name)
        for name in classes_in(torch.optim.lr_scheduler, torch.optim.lr_scheduler.LRScheduler)
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("group", "name"), TORCH_NAMES)
def test_each_of_torchs_classes_gets_a_hint_that_can_be_typed(cli, refused, group, name):
    message = refused(f"{group}={name}")
    if f"Did you mean {name.lower()}?" not in message:
        assert f"For torch's {name}, use" in message
        for choice in re.findall(rf"{group}=[\w.]*\w", message.partition(", use")[2]):
            cli(choice, "--cfg", "job")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("scheduler=CosineAnnealingLR", "use scheduler=cosine."),
        ("scheduler=torch.optim.lr_scheduler.OneCycleLR", "use scheduler=one_cycle."),
        ("plot ReduceLROnPlateau", "use scheduler=plateau."),
        ("list StepLR", "use scheduler=step."),
        ("optimizer=sam", "For SAM, use optimizer.sam_rho="),
        ("list psgd", "use optimizer=kron."),
        ("optimizer.sam_rho=0", "expected a number above 0, or null."),
        ("workload=teacher settings=leaderbord", "Did you mean leaderboard?"),
        ("scheduler.warmup=100", "Did you mean scheduler.warmup_steps?"),
        ("+scheduler.warmup=100", "Did you mean scheduler.warmup_steps?"),
        ("train.warmup=100", "Did you mean scheduler.warmup_steps?"),
        ("optimizer.learning_rate=0.1", "Did you mean optimizer.lr?"),
        ("learning_rate=0.1", "Did you mean optimizer.lr?"),
        ("optimizer.betas=[0.9,0.95]", "Did you mean optimizer.beta1 and optimizer.beta2?"),
        ("optimizer=rmsprop optimizer.alpha=0.9", "Did you mean optimizer.rho?"),
        ("scheduler=cosine scheduler.T_max=100", "Did you mean scheduler.total_steps?"),
        ("scheduler=one_cycle scheduler.max_lr=1", "Did you mean optimizer.lr?"),
        ("optimizer=adamw optimizer.beta3=0.9", "there is no such key for adamw."),
        ("optimizer=adamw optimizer.vary.beta3=0.9", "adamw has no such option."),
        ("lamb", "Did you mean optimizer=lamb?"),
        ("compare adamw lamb", "Did you mean optimizer=adamw,lamb?"),
        ("optimizer=lamb cosine", "Did you mean scheduler=cosine?"),
        ("-m optimizer=adam sgd", "as in optimizer=adam,sgd."),
        ("-m seed=0 1 2", "as in seed=0,1,2."),
        ("plot warmup cosnie", "Did you mean cosine?"),
        ("plot nowhere", "no such folder"),
    ],
)
def test_a_near_miss_gets_the_right_hint(refused, arguments, expected):
    assert expected in refused(*arguments.split())


@pytest.mark.parametrize("typed", ["adam, sgd", "adam ,sgd", "adam , sgd"])
def test_a_space_beside_a_comma_does_no_harm(cli, typed):
    words = f"optimizer={typed} model.hidden=[4, 5] --cfg job -m".split()
    assert cli(*words).out == cli("optimizer=adam,sgd", "model.hidden=[4,5]", "--cfg", "job", "-m").out


def test_plot_takes_the_names_of_schedules_unless_a_folder_has_one(cli, no_figures):
    cli("plot", "warmup", "cosine,plateau", "train.steps=50", "out=named.csv")
    cli("plot", "scheduler=warmup,cosine,plateau", "train.steps=50", "out=keyed.csv")
    assert Path("named.csv").read_text() == Path("keyed.csv").read_text()
    cli(*TINY, "out=cosine")
    cli("plot", "cosine", "out=results.csv")
    assert "cosine" not in rows("results.csv")[0]


@pytest.mark.parametrize("typed", ["scheduler.warmup_steps=2ep", "scheduler.milestones=[5,2ep]"])
def test_a_plot_counts_the_epochs_of_a_schedules_duration(cli, no_figures, typed):
    common = ["plot", "scheduler=multistep", "data=blobs", "train.steps=200"]
    two_epochs = round(2 * specs_for(*common[1:])[0].timing.steps_per_epoch)
    cli(*common, typed, "out=epochs.csv")
    cli(*common, typed.replace("2ep", str(two_epochs)), "out=steps.csv")
    assert Path("epochs.csv").read_text() == Path("steps.csv").read_text()


def test_a_key_that_only_ends_in_out_takes_a_list_with_spaces(cli):
    words = "--cfg job -m model=cnn model.layout=channels_first, channels_last"
    assert cli(*words.split()).out == cli(*words.replace(", ", ",").split()).out


def test_mistakes_in_looking_things_up_name_what_was_meant(refused):
    assert "Did you mean steps?" in refused("--cfg", "job", "-p", "train.step")
    assert "no such group or name" in refused("list", "experiment=a.b")
    assert "model.hidden=[64,null]" in refused("model.hidden=[64,null]")
