"""`fused=True`: a tensor's update as one compiled kernel, traced from the same rule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from optrun._rules import built_in_rules
from optrun._rules.base import Rule
from optrun.optim import _kernels, _stage
from optrun.optim._param import Param
from optrun.optim._pieces import Scratch

# Inductor threads a loop of varying length only if the length that it traces is large.
_TRACED_LENGTH = 2**20 + 3
_built: dict[str, tuple[Callable[..., Any], list[str]]] = {}


def descend_fused(rule: Rule, p: Param, scratch: Scratch) -> None:
    numbers, switches = rule.split(p.options)
    numbers |= {"lr": p.lr, "weight_decay": p.decay}
    switches = {
        name: value
        for name, value in switches.items()
        if not isinstance(value, list) or name in rule.own_options
    }
    extras = {name: x for name in ("clip_factor", "noise") if (x := getattr(p, name, None)) is not None}
    shape = None if rule.elementwise else p.shape
    key = {
        "numbers": list(numbers),
        "switches": switches,
        "tensor": [shape, p.w.dtype, p.grad.dtype, p.w.device, p.adapt, list(extras)],
    }
    lookup = repr((id(rule.update), key, torch.get_num_threads()))
    if lookup not in _built:
        _built[lookup] = _build(rule, p, numbers, list(extras), key)
    kernel, state_names = _built[lookup]
    values = p.w.new_tensor(list(numbers.values()))
    if not all(name in p.buffers for name in state_names):
        # State is allocated by an eager step. With tensors for numbers, the rule skips none of it.
        p.options = {
            **p.options,
            **dict(zip(numbers, values, strict=True)),
            "weight_decay": p.options["weight_decay"],
        }
        _stage.descend(rule, p)
        return
    tensors = [p.w, p.grad.contiguous(), *(p.buffers[name] for name in state_names), *extras.values()]
    tensors += [scratch.like(p.w)] if rule.trust else []
    t = p.w.new_tensor(p.t, dtype=torch.float64)
    norms = kernel([values, t, *(x.view(1, -1) if rule.elementwise else x for x in tensors)])
    if rule.trust:
        _stage.descend_with_trust(rule, p, tensors[-1], *(norm.reshape(()) for norm in norms))


def _build(
    rule: Rule, like: Param, numbers: dict[str, float], extras: list[str], key: dict[str, Any]
) -> tuple[Callable[..., Any], list[str]]:
    treatment = like.treatment._replace(lr_factor=1.0, decay_factor=1.0)

    def view(
        values: Tensor, t: Any, w: Tensor, grad: Tensor, buffers: dict[str, Tensor], given: Any
    ) -> Param:
        options = {**like.options, **{name: values[index] for index, name in enumerate(numbers)}}
        p = Param(w, grad, buffers, options, treatment, options["lr"], t)
        for name, tensor in zip(extras, given, strict=False):
            setattr(p, name, tensor)
        return p

    # An eager step on stand-ins shows which state the rule keeps.
    w = like.w.new_ones((1, _TRACED_LENGTH) if rule.elementwise else like.w.shape)
    values, state = w.new_tensor(list(numbers.values())), dict[str, Tensor]()
    given = [w.clone() if name == "noise" else w.new_ones([1] * w.ndim) for name in extras]
    _stage.descend(rule, view(values, 1, w, w.to(like.grad.dtype, copy=True), state, given))
    examples = [
        values,
        w.new_ones((), dtype=torch.float64),
        w,
        w.to(like.grad.dtype, copy=True),
        *state.values(),
        *given,
    ]
    examples += [w.clone()] if rule.trust else []

    def function(values: Tensor, t: Tensor, w: Tensor, grad: Tensor, *rest: Tensor) -> list[Tensor]:
        p = view(values, t, w, grad, dict(zip(state, rest, strict=False)), rest[len(state) :])
        if not rule.trust:
            _stage.descend(rule, p)
            return []
        direction = _stage.direction_of(rule, p)
        assert direction is not None
        rest[-1].copy_(direction)
        return [p.norm(p.w), p.norm(direction)]

    program = _kernels.Program(
        function,
        lambda: examples,
        [1 if rule.elementwise and x.shape == w.shape else None for x in examples],
        [index < 2 for index in range(len(examples))],
        key | {"rule": rule.update.__name__},
        has_user_code=rule not in built_in_rules().values(),
    )
    return _kernels.load(program.name(), program, w.device), list(state)
