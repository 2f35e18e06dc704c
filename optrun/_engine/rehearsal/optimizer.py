"""Refuses a torch optimizer that cannot work on the model, or that silently drops an option."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from optrun._base.errors import InputError
from optrun._base.randomness import borrowed_generators
from optrun._data import Datasets
from optrun._data.dataset import Dataset
from optrun._engine.foreign import Foreign, NeedsOwnModule
from optrun._engine.rehearsal.problem import setup_on_cpu
from optrun._models.protocol import Weights
from optrun._rules.shared import SHARED
from optrun._spec.declared import signature_of
from optrun._spec.spec import TrialSpec

_STEPS = 12
# These options are tested by adding so much, since a usual weight decay may move a weight by less than its
# rounding. Any other is tested by leaving it out.
_NUDGES = {"lr": 0.01, "weight_decay": 0.5}


def refuse_hooks_on_built_in_models(specs: Sequence[TrialSpec], datasets: Datasets) -> None:
    """Make each optimizer that is given the model once, to see whether it puts hooks on it."""
    for spec in {(spec.optimizer.target, repr(spec.problem)): spec for spec in specs}.values():
        if "model" not in signature_of(spec.optimizer.target).names:
            continue
        try:
            with borrowed_generators(), warnings.catch_warnings(action="ignore"):
                setup = setup_on_cpu(spec, datasets.get(spec.data.choice), [spec.seed])
                if not setup.objective.real:
                    Foreign(setup, None)
        except (Exception, SystemExit) as error:  # training will show any other, with the traceback
            if isinstance(error, NeedsOwnModule):
                raise


def refuse_dropped_options(specs: Sequence[TrialSpec], datasets: Datasets) -> None:
    """Try each option that goes into **kwargs, in the trials with the lowest and the highest rate."""
    in_doubt: dict[tuple[str, str], list[TrialSpec]] = {}
    for spec in sorted(specs, key=lambda spec: spec.optimizer.lr):
        for name in _unnamed_options(spec):
            in_doubt.setdefault((spec.optimizer.target, name), []).append(spec)
    for (target, name), trials in in_doubt.items():
        extremes = {spec.optimizer.lr: spec for spec in (trials[0], trials[-1])}
        if any(_is_dropped(name, spec, datasets.get(spec.data.choice)) for spec in extremes.values()):
            raise InputError(
                f"optimizer.{name}: {target} takes it only among its **kwargs, and it changes nothing in "
                f"{_STEPS} steps. If it does act, name it in the signature."
            )


def _unnamed_options(spec: TrialSpec) -> list[str]:
    """Return the options that reach the class among its **kwargs, but for shared ones that are off."""
    options, signature = spec.optimizer.options, signature_of(spec.optimizer.target)
    if not (signature.takes_any and spec.optimizer.lr):  # at a rate of 0, nothing acts
        return []
    off = [name for name in SHARED if options.get(name) in (SHARED[name].default, [], {})]
    return [name for name in options if name not in (*signature.names, *off)]


def _has_taken(runner: Foreign, name: str) -> bool:
    """Return whether the option has reached a class that knows it. Some act only after many steps."""
    if name == "lr":  # for an optimizer without a rate, optimizer.lr is 1
        return runner.rates.first_ratio == 1 if runner.rates.ratios else runner.spec.optimizer.lr == 1
    # Being in the groups shows nothing, since many classes copy all their **kwargs there.
    wrapped = [value for value in vars(runner.optimizer).values() if isinstance(value, torch.optim.Optimizer)]
    classes = [kind for optimizer in (runner.optimizer, *wrapped) for kind in type(optimizer).__mro__]
    return name not in SHARED and any(name in inspect.signature(kind).parameters for kind in classes)


def _is_dropped(name: str, spec: TrialSpec, data: Dataset) -> bool:
    """Return whether a few steps end at the same weights with the option and without it."""
    options = dict(spec.optimizer.options)
    other = {key: value for key, value in options.items() if key != name}
    if name in _NUDGES:
        other[name] = options[name] + _NUDGES[name]
    try:
        with borrowed_generators(), warnings.catch_warnings(action="ignore"):
            runner = _runner_with(options, spec, data)
            if _has_taken(runner, name):
                return False
            first = _weights_after_steps(runner)
            second = _weights_after_steps(_runner_with(other, spec, data))
    except (Exception, SystemExit):  # training will show it, with the traceback
        return False
    return all(torch.equal(first[tensor], second[tensor]) for tensor in first)


def _runner_with(options: dict[str, Any], spec: TrialSpec, data: Dataset) -> Foreign:
    spec = replace(spec, optimizer=replace(spec.optimizer, options=options))
    return Foreign(setup_on_cpu(spec, data, [spec.seed]), None)


def _weights_after_steps(runner: Foreign) -> Weights:
    runner.rehearse(0, _STEPS)
    return runner.evaluated_weights(_STEPS)
