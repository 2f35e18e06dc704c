"""Multiplies each trial's tensor by a matrix along one of its axes."""

from optrun._rules.base import Tensor


def unfold(x: Tensor, axis: int) -> Tensor:
    """Return x as [trials, that axis, all the others]."""
    return x.movedim(axis, 1)[..., None].flatten(2)


def fold(unfolded: Tensor, like: Tensor, axis: int) -> Tensor:
    """Undo `unfold`."""
    return unfolded.reshape(like.movedim(axis, 1).shape).movedim(1, axis)


def multiply(matrix: Tensor, x: Tensor, axis: int) -> Tensor:
    return fold(matrix @ unfold(x, axis), x, axis)
