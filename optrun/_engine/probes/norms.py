"""The 2-norms of each tensor's gradient, update and weight."""

import torch

from optrun._engine.probes.moment import Moment, Readings, as_rows
from optrun._schema.metrics import NORMS


def measure(moment: Moment) -> Readings:
    readings = {}
    for tensor in moment.trainable:
        weight = moment.weights[tensor]
        grad = moment.grads[tensor] if tensor in moment.grads else torch.zeros_like(weight)
        for name, values in zip(NORMS, (grad, weight - moment.before[tensor], weight), strict=True):
            readings[name, tensor] = torch.linalg.vector_norm(as_rows(values), dim=1)
    return readings
