"""Computes a list of layers for many trials at once.

Activations are [trials, features, batch], which makes each layer one batched matrix product. An input
that all trials share has a trial axis of 1.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from optrun._models.architecture import Layer, recomputed_blocks
from optrun._models.protocol import BuiltInModel, Weights, recomputing


class Sequential(BuiltInModel):
    def __init__(self, layers: list[Layer], recompute: bool) -> None:
        self.layers, self.recompute = layers, recompute
        self.trainable = self._names_in(range(len(layers)))

    def _names_in(self, block: range) -> list[str]:
        weighted = [index for index in block if self.layers[index].weight]
        return [f"{index}.{part}" for index in weighted for part in ("weight", "bias")]

    def initial_weights(self, seed: int) -> Weights:
        generator, weights = torch.Generator().manual_seed(seed), {}
        for index, layer in enumerate(self.layers):
            if layer.weight:
                # Under muP, biases and the last layer start as they do at the base width.
                inputs = math.prod(layer.weight[1:])
                base_inputs = math.prod(layer.base_weight[1:]) if layer.base_weight else inputs
                fans_in = {"weight": base_inputs if layer is self.layers[-1] else inputs, "bias": base_inputs}
                for part, shape in (("weight", layer.weight), ("bias", layer.weight[:1])):
                    bound = fans_in[part] ** -0.5
                    empty = torch.empty(shape, dtype=torch.float32)
                    weights[f"{index}.{part}"] = empty.uniform_(-bound, bound, generator=generator)
        return weights

    def factors(self) -> dict[str, Tensor]:
        return {
            f"{index}.weight": torch.tensor(layer.factor, dtype=torch.float64)
            for index, layer in enumerate(self.layers)
            if layer.factor != 1
        }

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        if not self.recompute:
            return self._apply(range(len(self.layers)), weights, x.mT)
        h = x.mT
        for block in recomputed_blocks(self.layers):
            used = {name: weights[name] for name in self._names_in(block)}
            h = recomputing(partial(self._apply, block), used, h)
        return h

    def _apply(self, block: range, weights: Weights, h: Tensor) -> Tensor:
        batch = h.shape[-1]
        for index in block:
            layer = self.layers[index]
            if layer.kind == "linear":
                h = h if layer.factor == 1 else h * layer.factor
                h = _affine(weights[f"{index}.weight"], weights[f"{index}.bias"], h)
            elif layer.kind == "conv":
                kernels, bias = weights[f"{index}.weight"].flatten(2), weights[f"{index}.bias"]
                h = _affine(kernels, bias, _patches(h, layer)).view(-1, *layer.output, batch)
            elif layer.kind in ("flatten", "unflatten"):
                h = h.reshape(-1, *layer.output, batch)
            elif layer.kind == "unflatten_channels_last":
                h = h.reshape(-1, *layer.output[1:], layer.output[0], batch).movedim(3, 1).contiguous()
            else:
                h = getattr(functional, layer.kind)(h)
            if layer.weight:
                self.watcher(str(index), h)
        return h


def _affine(weight: Tensor, bias: Tensor, h: Tensor) -> Tensor:
    if h.shape[0] == 1 and weight.shape[0] != 1:  # a shared input makes it one large product
        product = (weight.flatten(0, 1) @ h.squeeze(0)).view(-1, weight.shape[1], h.shape[2])
    else:
        product = weight.bmm(h)
    return product + bias.unsqueeze(2)


def _patches(h: Tensor, layer: Layer) -> Tensor:
    """Unfold [trials, channels, *positions, batch] into [trials, channels·kernel, positions·batch]."""
    kernel, axes = layer.weight[2], len(layer.weight) - 2
    h = functional.pad(h, [0, 0] + [kernel // 2] * 2 * axes)
    for axis, positions in enumerate(layer.output[1:]):
        # Each round adds an axis of kernel offsets, behind the earlier ones and before the positions.
        leading = (slice(None),) * (2 + 2 * axis)
        span = (positions - 1) * layer.stride + 1
        shifted = [h[(*leading, slice(offset, offset + span, layer.stride))] for offset in range(kernel)]
        h = torch.stack(shifted, 2 + axis)
    return h.reshape(h.shape[0], math.prod(layer.weight[1:]), -1)
