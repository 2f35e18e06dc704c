"""One step of one parameter group: each tensor is shown to the rule as a stack of one trial."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from optrun._rules.base import Rule
from optrun._rules.patterns import Treatment, treatment
from optrun._updates import averages, pieces, stages
from optrun._updates.param import Param, gaussian_noise
from optrun.optim._groups import EVALUATING_KEY, SEED_KEY, TRAINING_WEIGHTS, described_tensors, options_in
from optrun.optim._sharding import Shard, is_sharded, local_part, sharded_like


def _elements(tensor: Tensor) -> Tensor:
    """Return the elements to update: the local shard, or the stored values of a sparse parameter."""
    return local_part(tensor) if tensor.layout == torch.strided else tensor.values()


def _gradient_for(p: Param, tensor: Tensor, grad: Tensor) -> Tensor:
    """Return a gradient as a dense stack of one trial, for the elements that `p` holds."""
    if tensor.is_complex():
        raise TypeError("optrun's optimizers do not take complex parameters.")
    grad = p.part_of(grad) if isinstance(p, Shard) else grad.to_dense()
    if tensor.layout != torch.strided:  # the only kind of parameter to which torch gives a CSR gradient
        grad = _elements(grad.sparse_mask(tensor))
    return grad[None]


@contextmanager
def _stages_around(params: list[Param]) -> Iterator[None]:
    for p in params:
        stages.begin(p)
    yield
    for p in params:
        stages.finish(p)
        stages.after_step(p)


class GroupStepper:
    def __init__(
        self, rule: Rule, group: dict[str, Any], state: dict[Tensor, Any], scratch: pieces.Scratch
    ) -> None:
        self.rule, self.group, self.state, self.scratch = rule, group, state, scratch
        # torch's schedulers cycle only `betas` where there are both. They leave `max_momentum` in the group.
        if "max_momentum" in group and "betas" in group and "momentum" in rule.options:
            group["momentum"] = group["betas"][0]
        self.options = options_in(group, rule)
        self.shared = rule.shared_values(self.options)
        self.with_grad: dict[Tensor, Param] = {}
        self.idle: dict[Tensor, Param] = {}  # those without a gradient
        self.lazy_rows: dict[Param, Tensor] = {}

    def views(self) -> Iterator[tuple[Tensor, Param]]:
        """Yield each tensor that has elements, and the rule's view of it as its last step left it."""
        for tensor, name, role, is_bank in described_tensors(self.group):
            if tensor.numel():
                yield tensor, self._view(tensor, treatment(name, role, self.shared, is_bank, tensor.ndim))

    def _view(self, tensor: Tensor, treated: Treatment) -> Param:
        state, weight = self.state.get(tensor, {}), _elements(tensor.detach())[None]
        kept = {key: value for key, value in state.items() if isinstance(value, Tensor) and key != "step"}
        buffers = {key: local_part(value)[None] for key, value in kept.items()}
        lr, t = float(self.group["lr"]), int(state.get("step", 0))
        view_class = Shard if is_sharded(tensor) else Param
        p = view_class(self.rule, weight, weight, buffers, self.options, treated, lr, t)
        if isinstance(p, Shard):
            p.tensor = tensor
        p.idle_steps = state.get("idle_steps", 0)
        if p.rule.follow_beta1 and "beta1" in state:
            p.options = self.options | {"beta1": state["beta1"]}
        return p

    def switch_to_average(self) -> None:
        """Load the averaged weights. The others wait in the state, so a checkpoint saved now resumes."""
        if self.group.get(EVALUATING_KEY) or not (self.rule.averaged or self.shared["average"]):
            return
        for tensor, p in self.views():
            if p.t:
                averaged = averages.evaluated_weights(p)
                p.buffers[TRAINING_WEIGHTS] = p.weight.clone()
                self._store(tensor, p)
                p.weight.copy_(averaged)
                self.group[EVALUATING_KEY] = True

    def switch_to_training(self) -> None:
        if not self.group.get(EVALUATING_KEY):
            return
        put_aside = [(tensor, p) for tensor, p in self.views() if TRAINING_WEIGHTS in p.buffers]
        if not put_aside:
            raise RuntimeError(
                "This state was saved after eval(), and loaded without the weights that training goes on "
                "from. With torch.distributed.checkpoint, call train() before saving."
            )
        for tensor, p in put_aside:
            p.weight.copy_(p.buffers[TRAINING_WEIGHTS])
            del self.state[tensor][TRAINING_WEIGHTS]
        self.group[EVALUATING_KEY] = False

    def with_gradients(self) -> Iterator[Param]:
        """Yield the view of each tensor that has a gradient, without beginning a step."""
        for tensor, p in self.views():
            if tensor.grad is not None:
                p.grad = _gradient_for(p, tensor, tensor.grad)
                yield p

    def take_gradients(self, first_index: int) -> None:
        """Begin a step. `first_index` numbers the first tensor within the optimizer, and keys its noise."""
        for index, (tensor, p) in enumerate(self.views(), first_index):
            if (grad := tensor.grad) is None:
                self._stand_still(tensor, p)
                self.idle[tensor] = p
                continue
            grad_is_sparse, weight_is_dense = grad.layout != torch.strided, tensor.layout == torch.strided
            is_lazy = self.options.get("lazy") and not p.treatment.keeps_norm  # Hyperball rescales every row
            if grad_is_sparse and weight_is_dense and is_lazy:
                self.lazy_rows[p] = grad.to_sparse_coo().coalesce().indices()[0].unique()
            self._take_gradient(p, tensor, grad)
            if self.rule.noisy:
                p.noise = self._noise(p, index)
            self.with_grad[tensor] = p
        if self.with_grad:
            stages.set_clip_factors(list(self.with_grad.values()))

    def update(self, is_fused: bool, sharing: Sequence["GroupStepper"] = ()) -> None:
        """Update the weights of this group, and of the groups in `sharing`, which share its rule's sums."""
        groups = [self, *sharing]
        params = [p for group in groups for p in group.with_grad.values()]
        if params and self.rule.sums_over_tensors:
            idle = {tensor: p for group in groups for tensor, p in group.idle.items()}
            self._update_together(params, idle)
        elif params:
            fused = pieces.FusedStep(self.rule, self.options, self.scratch) if is_fused else None
            self._update_separately(params, fused)
        for group in groups:
            for tensor, p in group.with_grad.items():
                group._store(tensor, p)

    def _noise(self, p: Param, index: int) -> Tensor:
        if not isinstance(p, Shard):
            return gaussian_noise(self.group[SEED_KEY], p.t, index, p.weight)
        whole = gaussian_noise(self.group[SEED_KEY], p.t, index, p.weight.new_empty(p.tensor.shape))
        return local_part(sharded_like(whole, p.tensor))[None]

    def _stand_still(self, tensor: Tensor, p: Param) -> None:
        if self.shared["average"]:
            p.idle_steps += 1
            averages.stand_still(p)
            self._store(tensor, p)

    def _store(self, tensor: Tensor, p: Param) -> None:
        state = self.state[tensor]
        for name, buffer in p.buffers.items():
            if name not in state:
                state[name] = p.distributed(buffer) if isinstance(p, Shard) else buffer[0]
        state["step"] = p.t
        if self.shared["average"]:
            state["idle_steps"] = p.idle_steps
        if p.rule.follow_beta1:
            state["beta1"] = p.options["beta1"]

    def _take_gradient(self, p: Param, tensor: Tensor, grad: Tensor) -> None:
        p.grad = _gradient_for(p, tensor, grad)
        p.t += 1
        if (master := p.buffers.get("master")) is not None:
            # The weight may have been clamped, pruned or loaded since the last step.
            master.copy_(master.where(master.to(tensor.dtype) == p.weight, p.weight))
        if p.rule.follow_beta1 and p.options["beta1"] != self.options["beta1"]:
            p.rule.follow_beta1(p, p.options["beta1"], self.options["beta1"])
            p.options = self.options

    def _update_together(self, params: list[Param], idle: dict[Tensor, Param]) -> None:
        with self._gathered(params) as wholes, _stages_around(wholes):
            for p in wholes:
                if not p.buffers.keys() >= set(p.rule.common_state):  # it is new to the optimizer
                    p.buffers.update(stages.common_state_for(p, [*wholes, *idle.values()]))
            stages.descend(*wholes)
        for tensor, p in idle.items():
            for name, buffer in stages.common_state_for(p, wholes).items():
                self.state[tensor][name] = sharded_like(buffer[0], tensor)

    def _update_separately(self, params: list[Param], fused: pieces.FusedStep | None) -> None:
        plain = [p for p in params if p not in self.lazy_rows and not isinstance(p, Shard)]
        small = dict.fromkeys(filter(pieces.may_bundle, plain))  # a set that keeps its order
        for members in pieces.bundles(list(small)):
            with _stages_around(members):
                if len(members) > 1:
                    pieces.descend_together(members)
                else:
                    self._descend(members[0], fused)
        for p in (p for p in params if p not in small):
            if isinstance(p, Shard) and (p.treatment.keeps_norm or not pieces.may_cut(p.rule)):
                with self._gathered([p]) as wholes, _stages_around(wholes):
                    self._descend(wholes[0], fused)
            else:
                with _stages_around([p]):
                    self._descend(p, fused)

    @contextmanager
    def _gathered(self, params: list[Param]) -> Iterator[list[Param]]:
        """Within the block, whole tensors stand in for those that are shards."""
        wholes = {p: p.gathered(self.state[p.tensor]) for p in params if isinstance(p, Shard)}
        yield [wholes[p] if isinstance(p, Shard) else p for p in params]
        for shard, whole in wholes.items():
            shard.take_part_of(whole, self.state[shard.tensor])

    def _descend(self, p: Param, fused: pieces.FusedStep | None) -> None:
        """Run the rule on one tensor, in the fastest way that suits it."""
        if p in self.lazy_rows:
            pieces.descend_on_rows(p, self.lazy_rows[p])
        elif isinstance(p, Shard) and (p.rule.trust or p.needs_direction):
            stages.descend(p)  # the faster ways would take the norms and means of this part alone
        elif fused and fused.suits(p):
            fused.descend(p)
        elif pieces.gains_from_blocks(p):
            pieces.descend_in_blocks(p, self.scratch)
        else:
            stages.descend(p)
