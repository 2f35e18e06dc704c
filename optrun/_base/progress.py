"""Progress of slow work that comes before training. It is silent unless the command line shows it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Tracker = Callable[[Sequence[Item], str], Iterable[Item]]

_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Return the items, counted on the display if there is one."""
    tracker = _tracker.get()
    return tracker(items, description) if tracker else items


@contextmanager
def shown_by(tracker: Tracker) -> Iterator[None]:
    token = _tracker.set(tracker)
    try:
        yield
    finally:
        _tracker.reset(token)
