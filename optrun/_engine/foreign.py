"""One trial of a torch optimizer that is not optrun's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun import _presets
from optrun._engine.batches import Examples, gather, mean_loss
from optrun._engine.stack import total_norm
from optrun._models.stacked import Model, Weights
from optrun.optim._optimizer import Optimizer


class ForeignTrial:
    """Has the interface of `Stack`, for a stack of one."""

    def __init__(self, model: Model, config: dict[str, Any], weights: Weights, examples: Examples) -> None:
        self.model, self.examples, self.log_norms = model, examples, config["train"]["log_norms"]
        self.tensors = {
            name: torch.nn.Parameter(each[0].clone()) if name in model.trainable else each[0]
            for name, each in weights.items()
        }
        factory = _presets.import_target(config["optimizer"]["_target_"])
        self.optimizer = factory(self._parameters(), **_presets.option_values(config["optimizer"]))
        peak = config["optimizer"]["lr"]
        # Some optimizers make groups of their own, at other rates.
        self.ratios = [group["lr"] / peak if peak else 1.0 for group in self.optimizer.param_groups]
        self._switch("train")

    def _parameters(self) -> list[Tensor]:
        return [self.tensors[name] for name in self.model.trainable]

    def _switch(self, mode: str) -> None:
        """Schedule-free optimizers keep other weights for evaluation, and have these two methods."""
        if hasattr(self.optimizer, "train") and hasattr(self.optimizer, "eval"):
            getattr(self.optimizer, mode)()

    def train(self, start: int, rows: np.ndarray, rates: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(rows).to(self.examples[0].device)
        measures = [
            self._step(gather(self.examples, chosen), lr)
            for chosen, lr in zip(batches, rates[:, 0].tolist(), strict=True)
        ]
        return torch.stack(measures).cpu().numpy()

    def _step(self, batch: Examples, lr: float) -> Tensor:
        for group, ratio in zip(self.optimizer.param_groups, self.ratios, strict=True):
            group["lr"] = lr * ratio
        parameters = self._parameters()

        def closure() -> Tensor:
            for parameter in parameters:
                parameter.grad = None
            with torch.enable_grad():
                weights = {name: each[None] for name, each in self.tensors.items()}
                loss = mean_loss(self.model.forward(weights, batch[0], training=True), batch[1])[0]
                loss.backward()
            return loss

        measures = [closure().detach()[None]]
        if self.log_norms:
            measures.append(total_norm([each.grad[None] for each in parameters if each.grad is not None]))
            before = [each.detach().clone() for each in parameters]
        # The closure's first call gets the loss that is already computed; only L-BFGS and its kin call again.
        known = [measures[0][0]]
        self.optimizer.step(lambda: known.pop() if known else closure())
        if self.log_norms:
            after = [each.detach()[None] for each in parameters]
            measures += [
                total_norm([new - old for new, old in zip(after, before, strict=True)]),
                total_norm(after),
            ]
        return torch.stack(measures)

    def evaluated_weights(self, t: int) -> Weights:
        self._switch("eval")
        weights = {name: each.detach().clone()[None] for name, each in self.tensors.items()}
        self._switch("train")
        return weights

    def state(self, kept: Sequence[int]) -> dict[str, Any]:
        # Many optimizers keep more than `state_dict()` gives. One pickle also keeps shared tensors shared.
        return {"tensors": self.tensors, "optimizer": vars(self.optimizer)}

    def restore(self, state: dict[str, Any]) -> None:
        self.tensors = state["tensors"]
        vars(self.optimizer).update(state["optimizer"])
        if isinstance(self.optimizer, Optimizer):
            self.optimizer._add_later_options()
