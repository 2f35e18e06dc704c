"""A trial's durations, counted in updates, and its schedule."""

from dataclasses import dataclass
from typing import Any

from optrun import _limits, _presets
from optrun._durations import to_steps
from optrun._errors import InputError
from optrun.schedules._schedule import Schedule, build, find_curve


@dataclass(frozen=True)
class Timing:
    steps: int
    eval_every: int
    log_every: int
    checkpoint_every: int | None
    steps_per_epoch: float | None

    def is_evaluated(self, step: int) -> bool:
        return (step + 1) % self.eval_every == 0 or step + 1 == self.steps


def timing_of(train: dict[str, Any], examples: int | None) -> Timing:
    """`examples` is the size of the training split. It may be None if no duration counts epochs."""
    per_epoch = None
    if examples is not None:
        if train["batch_size"] > examples:
            raise InputError(
                f"train.batch_size={train['batch_size']}: the training split has only {examples:,} examples."
            )
        per_epoch = examples // train["batch_size"] / train["accumulate"]
    steps = train["steps"]
    if train["epochs"] is not None:
        steps = to_steps("train.epochs", f"{min(train['epochs'], 1e30)}ep", None, per_epoch)
        if steps > _limits.STEPS:
            raise InputError(
                f"train.epochs={train['epochs']:g}: that is over the limit of {_limits.STEPS:,} steps."
            )

    def count(name: str) -> Any:
        return train[name] and to_steps(f"train.{name}", train[name], steps, per_epoch)

    return Timing(steps, count("eval_every"), count("log_every"), count("checkpoint_every"), per_epoch)


def schedule_of(config: dict[str, Any], timing: Timing) -> Schedule:
    """The schedule that training applies, and that `plot` draws."""
    node, lr = config["scheduler"], config["optimizer"]["lr"]
    values = _presets.option_values(node)
    return build(find_curve(node["_target_"]), lr, values, timing.steps, timing.steps_per_epoch, "scheduler.")
