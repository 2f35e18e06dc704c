"""A trial's durations, counted in updates."""

from dataclasses import dataclass

from optrun._base import limits
from optrun._base.durations import to_steps
from optrun._base.errors import InputError
from optrun._schema.settings import Train


@dataclass(frozen=True)
class Timing:
    steps: int
    eval_every: int
    log_every: int
    probe_every: int
    checkpoint_every: int | None
    steps_per_epoch: float | None

    def splits_evaluated_after(self, steps: int) -> tuple[str, ...]:
        if steps == self.steps:
            return ("val", "train", "test")
        return ("val",) if steps % self.eval_every == 0 else ()

    def probed_within(self, start: int, stop: int) -> list[int]:
        """The counts of steps, above `start` and up to `stop`, after which probes measure."""
        every = self.probe_every
        counts = range((start // every + 1) * every, stop + 1, every)
        return sorted({*counts, stop}) if stop == self.steps else list(counts)


def timing_of(train: Train, steps_per_epoch: float | None) -> Timing:
    steps = train.steps
    if train.epochs is not None:
        epochs = min(train.epochs, 1e30)  # any more would overflow before the limit is checked
        steps = to_steps("train.epochs", f"{epochs}ep", None, steps_per_epoch)
        if steps > limits.STEPS:
            raise InputError(
                f"train.epochs={train.epochs:g}: that is over the limit of {limits.STEPS:,} steps."
            )

    def count(name: str, duration: int | str) -> int:
        return to_steps(f"train.{name}", duration, steps, steps_per_epoch)

    return Timing(
        steps=steps,
        eval_every=count("eval_every", train.eval_every),
        log_every=count("log_every", train.log_every),
        probe_every=count("probe_every", train.probe_every or train.eval_every),
        checkpoint_every=train.checkpoint_every and count("checkpoint_every", train.checkpoint_every),
        steps_per_epoch=steps_per_epoch,
    )
