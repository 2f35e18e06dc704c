"""`data.transform`: the user's function changes each training batch, and no evaluated one."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from optrun._base.errors import InputError, Misfit
from optrun._base.randomness import Occasion, borrowed_generators, seed_all, seed_for
from optrun._data.dataset import Dataset
from optrun._models.protocol import working_dtype
from optrun._problems.base import Placement
from optrun._problems.feeds import Batch, feed_of
from optrun._problems.minibatches import Minibatches
from optrun._problems.own_function import fault_in_form
from optrun._schema.presets import import_target
from optrun._user_code.counters import counter_in

if TYPE_CHECKING:
    from optrun._problems.supervised import Supervised

_TRIED_BATCHES, _TRIED_SEEDS = 4, 64
_SUM_TOLERANCE = 0.02  # half precision rounds probabilities this much


class TransformedMinibatches(Minibatches):
    """Each drawn example ends with two more numbers: the seed of its batch, and the step."""

    def __init__(self, problem: "Supervised", data: Dataset, placement: Placement) -> None:
        super().__init__(problem, data, placement)
        self.transform = _Transform(problem, placement)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        accumulate = self.problem.accumulate
        batches = range(start * accumulate, stop * accumulate)
        labels = [(seed_for(seed, Occasion.TRANSFORM, batch), batch // accumulate) for batch in batches]
        of_each_example = np.repeat(labels, self.problem.batch_size, axis=0)
        examples = self.feed.draw(seed, start, stop).reshape(len(of_each_example), -1)
        return np.hstack([examples, of_each_example]).reshape(stop - start, -1)

    def _training_batch(self, constants: Sequence[Tensor], examples: Tensor) -> Batch:
        """Call the function once for each distinct batch, with as many examples as a torch loop would."""
        batches = examples.unflatten(1, (-1, self.problem.batch_size)).flatten(0, 1)
        keys = [numbers.tobytes() for numbers in batches.cpu().numpy()]
        changed: dict[bytes, Batch] = {}
        with borrowed_generators():
            for key, batch in zip(keys, batches, strict=True):
                if key not in changed:
                    seed, step = batch[0, -2:].tolist()
                    plain = self.feed.batch(constants, batch[None, :, :-2])
                    changed[key] = self.transform.apply(plain, seed, step)
        xs, ys = zip(*(changed[key] for key in keys), strict=True)
        if any(y.is_floating_point() for y in ys):  # some batches may have been left with their classes
            ys = tuple(map(self.transform.as_floats, ys))
        return Batch(*(torch.cat(parts).unflatten(0, (len(examples), -1)) for parts in (xs, ys)))


class _Transform:
    def __init__(self, problem: "Supervised", placement: Placement) -> None:
        assert problem.transform
        self.problem, self.function = problem, import_target(problem.transform)
        self.device, self.dtype = placement.device, working_dtype(placement.dtype)
        self.takes_step = _names_the_step(self.function)
        self.outputs = problem.given_outputs or problem.outputs

    def misfit(self, fault: str) -> Misfit:
        return Misfit(f"data.transform={self.problem.transform}: {fault}.")

    @torch.no_grad()
    def apply(self, batch: Batch, seed: int, step: int) -> Batch:
        """Change one trial's batch. The result has no trial axis."""
        x, y = batch.x[0].unflatten(1, self.problem.example_shape), batch.y[0]
        if not x.is_floating_point():  # a window of text has a target for each token
            y = y.view(x.shape)
        seed_all(seed, self.device)
        options = {"step": step} if self.takes_step else {}
        returned = self.function(x.clone(), y.clone(), **options)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            count = f" of {len(returned)}" if isinstance(returned, tuple | list) else ""
            raise self.misfit(f"it must return x and y, and returns a {type(returned).__name__}{count}")
        new_x, new_y = map(self._as_tensor, returned)
        if new_x.shape != x.shape:
            raise self.misfit(f"x must keep its shape, {list(x.shape)}, and becomes {list(new_x.shape)}")
        if new_x.is_floating_point() and not x.is_floating_point():
            raise self.misfit("x holds token ids, which must stay whole numbers")
        return Batch(new_x.to(x.dtype).flatten(1), self._targets(new_y, y))

    def _as_tensor(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor | np.ndarray):
            raise self.misfit(f"x and y must be tensors, and one is a {type(value).__name__}")
        # torch refuses the negative strides of an array that NumPy has flipped.
        return torch.as_tensor(value if isinstance(value, Tensor) else value.copy(), device=self.device)

    def _targets(self, new: Tensor, old: Tensor) -> Tensor:
        if not self.problem.classifies:
            if new.shape != old.shape:
                raise self.misfit(f"y must keep its shape, {list(old.shape)}, and becomes {list(new.shape)}")
            return new.to(self.dtype)
        if new.shape == old.shape and not new.is_floating_point():
            return new.flatten().long()
        if new.shape[:-1] != old.shape or new.shape[-1] > self.outputs:
            raise self.misfit(
                f"y must be classes, as whole numbers {list(old.shape)}, or their probabilities "
                f"{[*old.shape, self.outputs]}, and it is {new.dtype} {list(new.shape)}. To mix classes, "
                "mix one_hot(y)"
            )
        # A model may have spare outputs, and one_hot(y) counts only to the highest class in the batch.
        return functional.pad(new.flatten(0, -2).to(self.dtype), (0, self.outputs - new.shape[-1]))

    def as_floats(self, y: Tensor) -> Tensor:
        return y if y.is_floating_point() else functional.one_hot(y, self.outputs).to(self.dtype)

    def check(self, batch: Batch, seed: int) -> None:
        """Refuse what is too slow to look for at every step."""
        x, y = changed = self.apply(batch, seed, step=0)
        if not (x.isfinite().all() and y.isfinite().all()):
            raise self.misfit("it gives values that are not finite")
        if _differ(changed, self.apply(batch, seed, step=0)):
            raise self.misfit(
                "it changes one batch in different ways at one seed, so no run would repeat. Draw from the "
                "global generator of torch, NumPy or Python, and keep no state"
            )
        if not y.is_floating_point() and (y.min() < 0 or y.max() >= self.outputs):
            raise self.misfit(f"the classes in y must lie from 0 to {self.outputs - 1}")
        needs_probabilities = y.is_floating_point() and self.problem.loss == "cross_entropy"
        if needs_probabilities and (y.min() < 0 or (y.sum(1) - 1).abs().max() > _SUM_TOLERANCE):
            raise self.misfit("the probabilities of an example in y must be 0 or more, and sum to 1")

    def check_counts_no_calls(self, batch: Batch) -> None:
        owners = (self.function, type(self.function), inspect.getmodule(self.function))
        if counter := counter_in(owners, lambda: self.apply(batch, seed=0, step=0), _differ):
            raise self.misfit(f"it counts its calls in {counter}, which all trials share. Use f(x, y, step)")


def _names_the_step(function: Any) -> bool:
    with suppress(TypeError, ValueError):  # it has no signature
        return "step" in inspect.signature(function).parameters
    return False


def _differ(first: Batch, second: Batch) -> bool:
    return not all(map(torch.equal, first, second))


def why_unusable(problem: "Supervised", data: Dataset) -> str | None:
    """Try the function on a few batches, and return the mistakes that have a short explanation."""
    placement = Placement(torch.device("cpu"), torch.float32, trials=1)
    try:
        transform = _Transform(problem, placement)
        if not transform.takes_step and (fault := fault_in_form(transform.function, ("x", "y"))):
            raise transform.misfit(fault)
        batches = list(feed_of(problem, data, placement).training_batches(_TRIED_BATCHES))
        with borrowed_generators():
            for seed in range(_TRIED_SEEDS):
                transform.check(batches[seed % len(batches)], seed)
            transform.check_counts_no_calls(batches[0])
    except InputError as error:
        return str(error)
    except Exception:  # its trials then fail, with the traceback
        pass
    return None
