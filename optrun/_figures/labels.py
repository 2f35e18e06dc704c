"""How figures name columns, keys and values."""

import re
from collections.abc import Mapping
from typing import Any

from optrun._analysis.keys import FOLDER, TENSOR, describe
from optrun._schema.metrics import METRICS

_LABELS = {
    "step": "Step",
    "seconds": "Seconds",
    "lr": "Learning rate",
    "optimizer.lr": "Learning rate",
    "grad_norm": "Gradient norm",
    "update_norm": "Update norm",
    "weight_norm": "Weight norm",
    "update_ratio": "Update over weight",
    "sharpness": "Sharpness",
    "noise_scale": "Noise scale",
} | {name: metric.label for name, metric in METRICS.items()}


def axis_label(name: str) -> str:
    return _LABELS.get(name, "".join(each if each.isprintable() else " " for each in name))


def value_label(text: str) -> str:
    """Arithmetic reads better without the marks of interpolation."""
    while "${" in text and (bare := re.sub(r"\$\{(?:eval:)?([^${}]*)\}", r"\1", text)) != text:
        text = bare
    return text


def keys_label(keys: Mapping[str, Any]) -> str:
    """As `adamw, lr=0.01`."""
    parts = [describe({key: value for key, value in keys.items() if key not in (FOLDER, TENSOR)})]
    parts += [keys.get(FOLDER, ""), _tensor_label(keys.get(TENSOR, ""))]
    return value_label(", ".join(filter(None, parts)))


def _tensor_label(name: str) -> str:
    """Every tensor of a GPT begins and ends alike."""
    return (
        name.removeprefix("transformer.").removesuffix(".weight") if name.startswith("transformer.") else name
    )
