"""The readable names that figures give to columns, keys and values."""

import re
from collections.abc import Sequence
from functools import cache

from optrun._analysis.keys import BASE_WIDTH, FOLDER, TENSOR, WORKLOAD, Keys, is_number, short_key, without
from optrun._base.text import show
from optrun._schema import presets
from optrun._schema.metrics import ACTIVATIONS, METRICS

# Two keys that only figures have.
LABEL = "_label"  # a text that names a line
SCALE = "_scale"  # the keys that name a setting's data and loss, where a figure has several
UPDATE_RATIO = "update_ratio"  # a probe that figures derive from two others
_NAMED_BY_VALUE = (*presets.GROUPS, WORKLOAD, FOLDER, TENSOR, LABEL)
_NAMES = {
    "lr": "learning rate",
    "adamw_lr": "AdamW learning rate",
    "adamw_lr_ratio": "AdamW rate ratio",
    "warmup_steps": "warmup",
    "hidden": "hidden sizes",
    "base_width": "muP from width",
    "sam_rho": "SAM radius",
    "qk_norm": "QK norm",
    "mlp": "MLP",
    ACTIVATIONS: "activation RMS",
    "grad_norm": "gradient norm",
    UPDATE_RATIO: "update over weight",
} | {name: metric.label.lower() for name, metric in METRICS.items()}


class Percentage(float):
    """A duration such as 12.5%. It has a number's place on an axis, and is still written with its sign."""

    @staticmethod
    def is_spelt_by(value: object) -> bool:
        return isinstance(value, str) and bool(re.fullmatch(r"\d+\.?\d*%", value))

    def __repr__(self) -> str:
        return f"{self:g}%"


@cache
def optimizer_name(preset: str) -> str:
    """Return a preset's name with the capitals of its class and with hyphens, as in KL-SOAP."""
    if preset not in presets.preset_names("optimizer"):
        return preset
    spelt = presets.load_preset("optimizer", preset).get("_class_", {}).get("name", "")
    if spelt.lower() != preset.replace("_", ""):
        return preset
    letters = iter(spelt)
    return "".join("-" if character == "_" else next(letters) for character in preset)


def key_label(key: str, among: Sequence[str] = ()) -> str:
    """Return the name of a key or a column, such as `Weight decay`."""
    short = short_key(key, among or [key])
    words = _NAMES.get(short) or re.sub("[._]", " ", short)
    return words[:1].upper() + words[1:] if len(words) > 2 and not words.startswith("muP") else words


def value_label(key: str, value: object) -> str:
    text = show(value)
    if key == "optimizer":
        return optimizer_name(text)
    if key == TENSOR and text.startswith("transformer."):  # every tensor of a GPT begins and ends alike
        return text.removeprefix("transformer.").removesuffix(".weight")
    replaced = 1
    while replaced:  # arithmetic reads better without the marks of interpolation
        text, replaced = re.subn(r"\$\{(?:eval:)?([^${}]*)\}", r"\1", text)
    return text


def keys_label(keys: Keys) -> str:
    """Return a label such as `AdamW, Width 32`."""
    keys = keys.get(SCALE, {}) | without(keys, SCALE)
    parts = []
    for key, value in keys.items():
        if key == BASE_WIDTH and value is None:
            parts.append("without muP")
            continue
        name = key_label(key, list(keys)) + (" " if value is None or is_number(value) else ": ")
        parts.append(("" if key in _NAMED_BY_VALUE else name) + value_label(key, value))
    return ", ".join(parts)


def clip(label: str, length: int = 60) -> str:
    """Return one line of at most this many characters."""
    label = "".join(character if character.isprintable() else " " for character in label)
    return label if len(label) <= length else f"{label[: length - 1]}…"
