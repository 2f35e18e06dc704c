"""`fused=True`: a tensor's update as one compiled kernel, traced from the same rule."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from optrun._rules.base import Rule
from optrun._rules.numbers import add_scaled
from optrun._rules.patterns import PATTERN_OPTIONS
from optrun._updates import kernels, pieces, stages
from optrun._updates.param import Param

# Inductor threads a loop of varying length only if the length that it traces is large.
_TRACED_LENGTH = 2**20 + 3
# Each kernel, and the names of the state that it takes.
_built: dict[Any, tuple[Callable[..., Any], list[str]]] = {}


def _returns_norms(p: Param) -> bool:
    """Return whether the kernel stops at the direction and its norms, for a trust ratio outside it."""
    return bool(p.rule.trust) and not p.is_cautious


class FusedStep:
    """One step of one parameter group."""

    def __init__(self, rule: Rule, options: Mapping[str, Any], scratch: pieces.Scratch) -> None:
        self.rule, self.scratch = rule, scratch
        self.is_flat = pieces.may_cut(rule)  # then one kernel on flat tensors serves every shape
        self.numbers, switches = rule.split(options)
        # Patterns reach a kernel only as a tensor's own rate and decay.
        self.switches = repr({name: value for name, value in switches.items() if name not in PATTERN_OPTIONS})

    def suits(self, p: Param) -> bool:
        if p.rule is not self.rule or p.weight.is_mps:  # a kernel takes t as a float64, which MPS lacks
            return False
        return p.weight.numel() > pieces.SMALL and not p.rule.is_due(p.t, p.options)

    def descend(self, p: Param) -> None:
        extras = pieces.extra_inputs(p)
        form = None if self.is_flat else (p.shape, p.role, p.treatment.is_bank)
        key = (self.switches, form, p.w.dtype, p.grad.dtype, p.w.device, p.adapt, *extras)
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
            examples=lambda: examples,
            dynamic_axes=[1 if self.is_flat and x.shape == w.shape else None for x in examples],
            numbers=[index < 2 for index in range(len(examples))],  # the options' values and t
            key={"rule": rule.update.__name__, "kernel": key},
            has_user_code=not rule.is_built_in,
        )
        return kernels.load(program.name(w.device), program, w.device), list(state)
