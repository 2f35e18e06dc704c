"""The library's faster ways to run a rule: in blocks, in bundles, on lazy rows, or compiled (`fused`)."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from optrun._rules.base import Rule
from optrun._rules.numbers import add_scaled
from optrun._rules.patterns import PATTERN_OPTIONS
from optrun._updates import kernels, stages
from optrun._updates.param import Param

BLOCK = 2**18  # elements: a block's operands and temporaries stay in cache
SMALL = 2**13  # elements: below this, calls cost more than copying
# Inductor threads a loop of varying length only if the length that it traces is large.
_TRACED_LENGTH = 2**20 + 3
_GPU_ALIGNMENT = 16  # bytes
# Each kernel, and the names of the state that it takes.
_built: dict[Any, tuple[Callable[..., Any], list[str]]] = {}


def may_cut(rule: Rule) -> bool:
    """Return whether a rule may see parts of tensors. The user's may read the shape, even if elementwise."""
    return rule.elementwise and rule.is_built_in


def may_bundle(p: Param) -> bool:
    """Return whether a tensor may join a bundle. The user's rule may reduce over the axis that joins them."""
    return p.rule.is_built_in and p.weight.numel() <= SMALL


def gains_from_blocks(p: Param) -> bool:
    return may_cut(p.rule) and p.weight.is_cpu and p.weight.numel() > BLOCK and not p.needs_direction


def extra_inputs(p: Param) -> dict[str, Tensor]:
    """Return the tensors that a step reads besides the weight, the gradient and the state."""
    return {name: getattr(p, name) for name in ("clip_factor", "noise") if getattr(p, name, None) is not None}


class _Part(Param):
    """A part of a tensor, with the same part of its gradient and state."""

    def __init__(self, whole: Param, take: Callable[[Tensor], Tensor], old_state: Collection[str]) -> None:
        weight, grad = take(whole.w), take(whole.grad)
        super().__init__(whole.rule, weight, grad, {}, whole.options, whole.treatment, whole.base_lr, whole.t)
        self.whole, self.take, self.old_state, self.w = whole, take, old_state, weight
        if whole.clip_factor is not None:
            self.clip_factor = whole.clip_factor.reshape(())
        if hasattr(whole, "noise"):
            self.noise = take(whole.noise)

    def state(self, name: str, initial: Any = 0.0, shape: tuple[int, ...] | None = None) -> Tensor:
        if name not in self.buffers:
            # A starting value computed from this part says nothing of the others.
            whole_state = self.whole.state(name, 0.0 if isinstance(initial, Tensor) else initial)
            self.buffers[name] = self.take(whole_state)
            if isinstance(initial, Tensor) and name not in self.old_state:
                self.buffers[name].copy_(initial)
        return self.buffers[name]


class Scratch:
    """One reused buffer for the direction of the largest tensor. Fresh memory would fault page by page."""

    def __init__(self) -> None:
        self.buffer = torch.empty(0)

    def like(self, x: Tensor) -> Tensor:
        if self.buffer.numel() < x.numel() or (self.buffer.dtype, self.buffer.device) != (x.dtype, x.device):
            self.buffer = x.new_empty(x.numel())
        return self.buffer[: x.numel()].view_as(x)


def descend_in_blocks(p: Param, scratch: Scratch) -> None:
    """Run an elementwise rule block by block, so that each tensor crosses the memory bus once."""
    p.grad, old_state = p.grad.contiguous(), set(p.buffers)
    cuts: dict[int, tuple[Tensor, ...]] = {}

    def take(index: int, x: Tensor) -> Tensor:
        # One call cuts a whole tensor. An elementwise rule does not miss the trial axis.
        if id(x) not in cuts:
            cuts[id(x)] = x.view(-1).split(BLOCK)
        return cuts[id(x)][index]

    blocks = (_Part(p, partial(take, index), old_state) for index in range(math.ceil(p.w.numel() / BLOCK)))
    if not p.rule.trust:
        for block in blocks:
            stages.descend(block)
        return
    directions, squares = scratch.like(p.w), []
    for block in blocks:
        direction = stages.direction_of(block)
        squares += [x.dot(x) for x in (block.w, direction)]
        block.take(directions).copy_(direction)
    weight_norm, norm = torch.stack(squares).view(-1, 2).sum(0).sqrt()
    add_scaled(p.w, directions, -stages.trusted_rate(p, weight_norm, norm))


def descend_on_rows(p: Param, rows: Tensor) -> None:
    """Update only these rows, lazily: the others keep their weights and state."""
    part = _Part(p, lambda x: x[:, rows], set(p.buffers))
    stages.descend(part)
    p.w[:, rows] = part.w
    for name, buffer in part.buffers.items():
        p.state(name)[:, rows] = buffer


def bundles(params: Sequence[Param]) -> Iterator[list[Param]]:
    """Gather small tensors that are alike in everything but their values."""
    alike: dict[Any, list[Param]] = {}
    for p in params:
        key = (p.shape, p.weight.dtype, p.weight.device, p.treatment, p.t, tuple(sorted(p.buffers)))
        alike.setdefault(key, []).append(p)
    for members in alike.values():
        width = BLOCK // members[0].weight.numel()
        yield from (members[start : start + width] for start in range(0, len(members), width))


def descend_together(members: Sequence[Param]) -> None:
    """Step small tensors as the trials of one stack, which keeps their norms apart."""
    first, weights = members[0], [p.w for p in members]  # `w` comes first: it may add a master copy
    buffers = {name: torch.cat([p.buffers[name] for p in members]) for name in first.buffers}
    weight, grad = torch.cat([p.weight for p in members]), torch.cat([p.grad for p in members])
    stack = Param(first.rule, weight, grad, buffers, first.options, first.treatment, first.base_lr, first.t)
    for name in extra_inputs(first):
        setattr(stack, name, torch.cat([getattr(p, name) for p in members]))
    stages.descend(stack)
    for name, buffer in buffers.items():
        states = [p.state(name, shape=buffer.shape[1:]) for p in members]
        torch.split_with_sizes_copy(buffer, [1] * len(members), out=states)
    # Last, because a master copy is both a buffer and the weight.
    torch.split_with_sizes_copy(stack.w, [1] * len(members), out=weights)


def _returns_norms(p: Param) -> bool:
    """Return whether the kernel stops at the direction and its norms, for a trust ratio outside it."""
    return bool(p.rule.trust) and not p.needs_direction


def _is_aligned(p: Param) -> bool:
    """Return whether a kernel can work in place. On a GPU it would update a copy of a misaligned tensor."""
    tensors = (p.w, p.grad, *p.buffers.values())
    return p.weight.is_cpu or all(tensor.data_ptr() % _GPU_ALIGNMENT == 0 for tensor in tensors)


class FusedStep:
    """One step of a group, in which each tensor's update is one kernel, traced from the same rule."""

    def __init__(self, rule: Rule, options: Mapping[str, Any], scratch: Scratch) -> None:
        self.rule, self.scratch = rule, scratch
        self.is_flat = may_cut(rule)  # then one kernel on flat tensors serves every shape
        self.numbers, switches = rule.split(options)
        # Patterns reach a kernel only as a tensor's own rate and decay.
        self.switches = repr({name: value for name, value in switches.items() if name not in PATTERN_OPTIONS})

    def suits(self, p: Param) -> bool:
        if p.rule is not self.rule or p.weight.is_mps:  # a kernel takes t as a float64, which MPS lacks
            return False
        return p.weight.numel() > SMALL and not p.rule.is_due(p.t, p.options) and _is_aligned(p)

    def descend(self, p: Param) -> None:
        extras, keeps_norm = extra_inputs(p), p.treatment.keeps_norm
        form = None if self.is_flat else (p.shape, p.role, p.treatment.is_bank)
        key = (self.switches, form, p.w.dtype, p.grad.dtype, p.w.device, p.adapt, keeps_norm, *extras)
        lookup = (self.rule, key, torch.get_num_threads())
        if lookup not in _built:
            _built[lookup] = self._build(p, list(extras), key)
        kernel, state_names = _built[lookup]
        numbers = self.numbers | {"lr": p.lr, "weight_decay": p.decay}
        values = p.w.new_tensor(list(numbers.values()))
        if not all(name in p.buffers for name in state_names):
            # An eager step allocates the state. With tensors for numbers, the rule skips none of it.
            p.options = {**p.options, **dict(zip(self.numbers, values, strict=True))}
            stages.descend(p)
            return
        tensors = [p.w, p.grad.contiguous(), *(p.buffers[name] for name in state_names), *extras.values()]
        tensors += [self.scratch.like(p.w)] if _returns_norms(p) else []  # it takes the direction
        t = p.w.new_tensor(p.t, dtype=torch.float64)
        norms = kernel([values, t, *(x.view(1, -1) if self.is_flat else x for x in tensors)])
        if _returns_norms(p):
            add_scaled(p.w, tensors[-1], -stages.trusted_rate(p, *(norm.reshape(()) for norm in norms)))

    def _build(self, like: Param, extras: list[str], key: Any) -> tuple[Callable[..., Any], list[str]]:
        rule, treatment = self.rule, like.treatment._replace(lr_factor=1.0, decay_factor=1.0)

        def view(values: Tensor, t: Any, w: Tensor, grad: Tensor, state: Any, given: Any) -> Param:
            options = {**like.options, **{name: values[index] for index, name in enumerate(self.numbers)}}
            p = Param(rule, w, grad, state, options, treatment, options["lr"], t)
            for name, tensor in zip(extras, given, strict=False):
                setattr(p, name, tensor)
            return p

        # An eager step on stand-ins shows which state the rule keeps.
        w = like.w.new_ones((1, _TRACED_LENGTH) if self.is_flat else like.w.shape)
        grad, values = w.to(like.grad.dtype, copy=True), w.new_tensor(list(self.numbers.values()))
        given = [w.clone() if name == "noise" else w.new_ones([1] * w.ndim) for name in extras]
        state: dict[str, Tensor] = {}
        stages.descend(view(values, 1, w, grad, state, given))
        examples = [values, w.new_ones((), dtype=torch.float64), w, grad, *state.values(), *given]
        examples += [w.clone()] if _returns_norms(like) else []

        def function(values: Tensor, t: Tensor, w: Tensor, grad: Tensor, *rest: Tensor) -> list[Tensor]:
            p = view(values, t, w, grad, dict(zip(state, rest, strict=False)), rest[len(state) :])
            if not _returns_norms(p):
                stages.descend(p)
                return []
            direction = stages.direction_of(p)
            rest[-1].copy_(direction)
            return [p.norm(p.w), p.norm(direction)]

        program = kernels.Program(
            function,
            examples=examples,
            dynamic_axes=[1 if self.is_flat and x.shape == w.shape else None for x in examples],
            numbers=[index < 2 for index in range(len(examples))],  # the options' values and t
            key={"rule": rule.update.__name__, "kernel": key},
            has_user_code=not rule.is_built_in,
        )
        return kernels.load(program.name(w.device), program, w.device), list(state)
