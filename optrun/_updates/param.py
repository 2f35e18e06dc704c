"""One tensor as a rule sees it."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._models.protocol import working_dtype
from optrun._rules import numbers
from optrun._rules.adam import FALLBACKS, fallback_for
from optrun._rules.base import Rule
from optrun._rules.patterns import Treatment


def gaussian_noise(seed: int, t: int, index: int, like: Tensor) -> Tensor:
    """Return the noise of step `t` for tensor number `index`. Nothing needs saving to draw it again."""
    entropy = np.random.SeedSequence([seed, t, index]).generate_state(1, np.uint64)
    generator = torch.Generator().manual_seed(int(entropy[0]))
    is_pinned = like.is_cuda  # from pinned memory, the copy does not wait for the GPU's earlier steps
    dtype = working_dtype(like.dtype)
    noise = torch.randn(like.shape, generator=generator, dtype=dtype, pin_memory=is_pinned)
    return noise.to(like.device, non_blocking=is_pinned)


def _times(number: Any, factor: float) -> Any:
    return number if factor == 1 else number * factor


class Param:
    """A weight with a leading trial axis, its gradient and its state.

    Numbers are floats, or tensors that broadcast against `w`. The user's rules may use `w`, `grad`, `lr`,
    `t`, `shape`, `role`, `is_due`, `where`, `state`, `scalar_state`, `norm`, `sum`, `mean` and `log`.
    The rest is private.
    """

    where = staticmethod(numbers.where)
    noise: Tensor
    is_expert = False  # whether it is one matrix of a bank
    state_prefix = ""  # keeps the state of a rule that another rule calls apart from that one's
    idle_steps = 0  # steps without a gradient that `t` leaves out. Averages count them
    logged: dict[str, Any] | None = None  # a probed step sets it, to collect what the rule logs

    def __init__(
        self,
        rule: Rule,
        weight: Tensor,  # in its own precision, where `w` is at least float32
        grad: Tensor,
        buffers: dict[str, Any],
        options: Mapping[str, Any],
        treatment: Treatment,
        lr: Any,
        t: Any,  # the step, from 1
    ) -> None:
        if treatment.gets_adamw and rule not in FALLBACKS:
            rule, options = fallback_for(rule, options)
        self.rule, self.options, self.t = rule, options, t
        self.shared = rule.shared_values(options)  # the options that every rule has
        self.weight, self.grad, self.buffers = weight, grad, buffers
        self.treatment, self.adapt, self.role = treatment, treatment.adapt, treatment.role
        self.base_lr = lr
        self.lr = _times(lr, treatment.lr_factor)
        self.decay: Any = 0.0  # λ of this tensor. A plain 0 lets the stages skip the work
        if treatment.decay_factor:
            self.decay = _times(options["weight_decay"], treatment.decay_factor)
        # λ where it is the rule's to apply.
        self.weight_decay = self.decay if self.shared["weight_decay_mode"] == "in_rule" else 0.0
        self.clip_factor: Tensor | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[1:])  # without the trial axis

    @property
    def is_due(self) -> bool:
        if not self.rule.period:
            raise AttributeError('p.is_due needs a period, as in @optrun.rule(period="every").')
        return self.rule.is_due(self.t, self.options)

    @property
    def needs_direction(self) -> bool:
        """Whether a stage, or a rule that calls this one, reads the update before it moves the weight."""
        is_cautious = self.shared["cautious"] or self.shared["cautious_decay"]
        return is_cautious or self.treatment.keeps_norm or bool(self.state_prefix)

    @cached_property
    def grad(self) -> Tensor:
        """Explain the absence of the gradient. The instance's own `grad` hides this until it is deleted."""
        raise AttributeError("after_step has no p.grad. Let the rule keep what is needed in p.state.")

    @cached_property
    def w(self) -> Tensor:
        """The weight itself, or a contiguous float32 stand-in that `commit` copies back."""
        dtype = working_dtype(self.weight.dtype)
        if dtype == self.weight.dtype:
            return self.weight.contiguous()
        if self.shared["master_weights"]:
            return self.state("master", self.weight)
        return self.weight.to(dtype, memory_format=torch.contiguous_format)

    def commit(self) -> None:
        if self.w is not self.weight:
            self.weight.copy_(self.w)
            del self.w

    def state(self, name: str, initial: Any = 0.0, shape: tuple[int, ...] | None = None) -> Tensor:
        """Return a tensor that persists between steps, shaped like the weight unless `shape` is given."""
        name = self.state_prefix + name
        if name not in self.buffers:
            full_shape = self.weight.shape if shape is None else (self.weight.shape[0], *shape)
            buffer = self.weight.new_empty(full_shape, dtype=working_dtype(self.weight.dtype))
            initial = initial() if callable(initial) else initial  # one that is dear to make
            fill = buffer.copy_ if isinstance(initial, Tensor) else buffer.fill_
            self.buffers[name] = fill(initial)
        return self.buffers[name]

    def scalar_state(self, name: str, initial: Any = 0.0) -> Tensor:
        """Return a state of one number for each trial, shaped as `sum` gives it."""
        return self.state(name, initial, (1,) * len(self.shape))

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        """Return each trial's norm of `x`, shaped to broadcast against it. `sum` and `mean` are alike."""
        if x.ndim == 1:
            return x.abs()
        return torch.linalg.vector_norm(x, order, dim=tuple(range(1, x.ndim)), keepdim=True)

    def clipping_norm(self, x: Tensor, order: float) -> Tensor:
        """Return each trial's norm of all of `x`. In a flat stack, `norm` gives one for each tensor."""
        return self.norm(x, order)

    def sum(self, x: Tensor) -> Tensor:
        # With no axes to sum over, torch would sum over them all.
        return x.sum(tuple(range(1, x.ndim)), keepdim=True) if x.ndim > 1 else x[:, None].sum(1)

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x) / math.prod(x.shape[1:])

    def log(self, name: str, x: Any) -> None:
        """Record a number for each trial in probes.csv, if this step is probed."""
        if self.logged is not None:
            # A copy, since it may be state that changes.
            self.logged[str(name)] = x.clone() if isinstance(x, Tensor) else x

    def from_trials(self, number: Any) -> Any:
        """Make a number, or a vector with one for each trial, broadcast against the weight."""
        if not isinstance(number, Tensor):
            return number
        return number.reshape(-1, *[1] * len(self.shape)).to(self.w)

    def spread(self, factor: Tensor) -> Tensor:
        """Make a factor from norms broadcast against the weight. Only a flat stack has to do anything."""
        return factor

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call one of a rule's functions with the options that it names."""
        if self.treatment.is_bank and self.rule.on_matrices and self.options["split_banks"]:
            result = _Experts(self).call(function, *arguments)
            return None if result is None else result.reshape(self.weight.shape)
        names = self.rule.options_by_function[function]
        # The schedule and the patterns act on these two.
        current = {"lr": self.lr, "weight_decay": self.decay}
        values = {name: current[name] if name in current else self.options[name] for name in names}
        return function(self, *arguments, **values)


class _Experts(Param):
    """A bank [trials, experts, out, in] as [trials·experts, out, in], so that no expert reads another."""

    is_expert = True

    def __init__(self, bank: Param) -> None:
        self.bank = bank
        options = {name: self._for_each_expert(value) for name, value in bank.options.items()}
        weight, treatment = bank.w.flatten(0, 1), bank.treatment._replace(is_bank=False)
        lr, t = self._for_each_expert(bank.base_lr), self._for_each_expert(bank.t)
        grad = getattr(bank, "grad", bank.w).flatten(0, 1)  # after the step there is none
        super().__init__(bank.rule, weight, grad, {}, options, treatment, lr, t)
        if hasattr(bank, "noise"):
            self.noise = bank.noise.flatten(0, 1)

    def _for_each_expert(self, number: Any) -> Any:
        if not isinstance(number, Tensor) or not number.ndim:
            return number
        return number.reshape(-1, 1, 1, 1).expand(*self.bank.weight.shape[:2], 1, 1).flatten(0, 1)

    def state(self, name: str, initial: Any = 0.0, shape: tuple[int, ...] | None = None) -> Tensor:
        shape = self.shape if shape is None else shape
        return self.bank.state(name, initial, (self.bank.shape[0], *shape)).view(-1, *shape)
