"""Sums over all tensors, for a rule that is a generator: `total = yield x`."""

from collections.abc import Generator, Iterable, Mapping
from numbers import Real
from typing import Any

from torch import SymFloat, SymInt, Tensor

from optrun._errors import shorten
from optrun._updates.param import Param

Descent = Generator[Any, Any, None]  # one tensor's step, which pauses where its rule yields


def run_together(descents: Mapping[Param, Descent]) -> None:
    """Take each tensor to its next `yield`, answer with the sum of what they yielded, and so on."""
    answers: dict[Param, Any] = dict.fromkeys(descents)
    while answers:
        terms = {}
        for p, answer in answers.items():
            try:
                terms[p] = descents[p].send(answer)
            except StopIteration:
                continue
        total = sum(_along_trials(term, like=next(iter(terms))) for term in terms.values())
        # Each gets a copy, which its rule may change in place.
        answers = {p: p.from_trials(total.clone() if isinstance(total, Tensor) else total) for p in terms}


def _along_trials(term: Any, like: Param) -> Any:
    if isinstance(term, Real | SymInt | SymFloat):  # in a trace, sizes are symbols
        return term
    if isinstance(term, Tensor) and all(size == 1 for size in term.shape[1:]):
        return term.flatten().to(like.weight.device)
    given = f"a tensor of shape {list(term.shape)}" if isinstance(term, Tensor) else shorten(repr(term))
    raise TypeError(f"A rule yields one number for each trial, such as p.sum(x), and this is {given}.")


def common_state_for(idle: Param, stepped: Iterable[Param]) -> dict[str, Tensor]:
    """What a tensor without a gradient takes over from the others, so that it goes on in step with them."""
    source = next((p for p in stepped if p.rule is idle.rule), None)
    if source is None:
        return {}
    return {name: idle.from_trials(source.buffers[name].clone()) for name in idle.rule.common_state}
