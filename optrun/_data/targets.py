"""Checks the values of a user's file, and encodes its categories and its target as numbers."""

import math
from typing import Literal
from unicodedata import normalize

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError

Task = Literal["auto", "classification", "regression"]


def encode_categories(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct texts, in an order that ignores how accents were stored, and each value's index."""
    categories = sorted(set(values), key=lambda text: (normalize("NFKC", text), text))
    index_of = {text: index for index, text in enumerate(categories)}
    return np.array(categories, dtype=object), np.array([index_of[text] for text in values])


def check_finite(values: np.ndarray, place: str) -> np.ndarray:
    unusable = np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max))
    if len(unusable):
        example, value = unusable[0][0] + 1, values[tuple(unusable[0])]
        raise InputError(f"{place}: example {example} holds {value}, which is not a finite float32.")
    return values


def encode_target(target: np.ndarray, task: str, standardize: bool) -> tuple[np.ndarray, list[str] | None]:
    """Return class numbers and the names of the classes, or for regression floats and None."""
    is_text = target.dtype == object
    if target.ndim == 2 and task != "regression" and not is_text:
        is_one_hot = np.isin(target, (0, 1)).all() and (target.sum(1) == 1).all()
        target = target.argmax(1) if is_one_hot else target
    labels, numbers = encode_categories(target.ravel()) if is_text else np.unique(target, return_inverse=True)
    is_whole = not is_text and bool((labels == labels.astype(float).round()).all())
    if task == "auto":
        is_few = len(labels) <= max(20, math.sqrt(len(target)))
        task = "classification" if is_text or (is_whole and is_few and target.ndim == 1) else "regression"
    if task == "regression":
        if is_text:
            raise InputError(f"data.task=regression: the target holds text, such as {labels[0]!r}.")
        return target.astype(float).reshape(len(target), -1), None
    if target.ndim == 2 or not 2 <= len(labels) <= limits.CATEGORIES:
        found = f"{target.shape[1]} columns" if target.ndim == 2 else f"{len(labels):,}"
        raise InputError(
            f"The target must be one column of 2 to {limits.CATEGORIES:,} classes, and has {found}. "
            "Check data.target and data.task."
        )
    if standardize:
        raise InputError("data.standardize_target=true: the target holds classes. It is for regression.")
    return numbers, [str(int(label) if is_whole else label) for label in labels]
