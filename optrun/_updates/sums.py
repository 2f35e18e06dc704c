"""Sums over all tensors, for a rule that is a generator: `total = yield x`."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

from torch import SymFloat, SymInt, Tensor

from optrun._base.errors import shorten
from optrun._updates.param import Param

Descent = Generator[Any, Any, None]  # one tensor's step, which pauses where its rule yields
_UNEVEN = (
    "Sums are paired by their order, and some tensors skip a yield that comes before another. "
    "Let them yield 0 there."
)


def run_together(descents: Mapping[Param, Descent]) -> None:
    """Take each tensor to its next `yield`, answer with the sum of what they yielded, and so on."""
    answers: dict[Param, Any] = dict.fromkeys(descents)
    were_apart = False  # whether tensors have paused at different yields
    while answers:
        terms = {}
        for p, answer in answers.items():
            with suppress(StopIteration):
                terms[p] = _checked(descents[p].send(answer), descents[p])
        if were_apart and 0 < len(terms) < len(answers):
            descents[next(iter(terms))].throw(TypeError(_UNEVEN))
        were_apart |= len({_paused_at(descents[p]) for p in terms}) > 1
        total = _sum_of(terms)
        # Each gets a copy, which its rule may change in place.
        answers = {p: p.from_trials(total.clone() if isinstance(total, Tensor) else total) for p in terms}


def _checked(term: Any, descent: Descent) -> Any:
    """Return a term of a sum, or raise at the rule's own `yield`, so that the traceback shows that line."""
    if isinstance(term, Real | SymInt | SymFloat):  # in a trace, sizes are symbols
        return term
    if isinstance(term, Tensor) and all(size == 1 for size in term.shape[1:]):
        return term.flatten()
    given = f"a tensor of shape {list(term.shape)}" if isinstance(term, Tensor) else shorten(repr(term))
    error = TypeError(f"A rule yields one number for each trial, such as p.sum(x), not {given}.")
    return descent.throw(error)


def _paused_at(generator: Any) -> tuple[int, ...]:
    """Return the instruction at which a generator waits, and those of the generators that it yields from."""
    inner = _paused_at(generator.gi_yieldfrom) if generator.gi_yieldfrom else ()
    return (generator.gi_frame.f_lasti, *inner)


def _sum_of(terms: Mapping[Param, Any]) -> Any:
    device = next((p.weight.device for p in terms), None)
    return sum(term.to(device) if isinstance(term, Tensor) else term for term in terms.values())


def common_state_for(p: Param, others: Iterable[Param]) -> dict[str, Tensor]:
    """Return what a tensor that had no part in the sums takes over, to stay in step with the rest."""
    names = p.rule.common_state
    for other in others:
        if other.rule.sums_over_tensors and other.buffers.keys() >= set(names):
            return {name: p.from_trials(other.buffers[name].clone()) for name in names}
    return {}
