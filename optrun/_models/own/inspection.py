"""Tries the user's module before training, on instances that are then thrown away."""

import gc
import math
import weakref
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from optrun._base.randomness import borrowed_generators
from optrun._models.infer_roles import banks_of, roles_of
from optrun._models.own import Inspection, Traits, dependence, instances
from optrun._models.own.factory import Factory, TextFactory, call
from optrun._models.size import Size


def inspect(factory: Factory) -> Inspection:
    """Try the factory's module. The factory gains each trait at once, since the next instance needs it."""
    with borrowed_generators():
        factory.traits = _find_sharing(factory)
        size, given_outputs, refusal = _first_call(factory)
        if given_outputs and not refusal:
            with suppress(Exception):  # its trials then fail, with the traceback
                refusal = _check_dependence(factory, size)
    refusal = refusal and f"model={factory.choice.target}: {refusal}"
    return Inspection(size, factory.traits, given_outputs, refusal)


def _find_sharing(factory: Factory) -> Traits:
    """Find out whether the user's code keeps a new instance's tensors, or gives the same ones again."""
    tensors = [weakref.ref(tensor) for tensor in instances.tensors_of(factory.build(0)).values()]
    if any(reference() is not None for reference in tensors):
        gc.collect()  # a cycle within the instance is no reference from outside
    survivors = {id(tensor): tensor for reference in tensors if (tensor := reference()) is not None}
    if not survivors:
        return Traits()
    is_cached = any(id(tensor) in survivors for tensor in instances.tensors_of(factory.build(0)).values())
    return Traits(is_cached=is_cached, is_held_outside=not is_cached)


def _first_call(factory: Factory) -> tuple[Size, int | None, str | None]:
    """Return the module's size, how many outputs it gives, and why it cannot be trained."""
    module, scores = factory.build(0), []
    made_before = _tensors_made(module)

    @torch.no_grad()
    def forward() -> None:
        scores.append(call(module, factory.batch_for(module)))

    module.eval()
    try:
        roles, banks = roles_of(module, forward), banks_of(module, forward)
    except Exception as error:
        factory.refuse_failure(error)
        roles, banks = roles_of(module), banks_of(module)
    has_grown = _tensors_made(module) != made_before or any(map(is_lazy, module.parameters()))
    factory.traits = replace(factory.traits, is_lazy=has_grown)
    module.train()
    given_outputs = factory.count_outputs(scores[0]) if scores else None
    return _size_of(module, roles, banks, factory), given_outputs, _why_untrainable(module)


def _tensors_made(module: nn.Module) -> list[str]:
    return [name for name, tensor in instances.tensors_of(module).items() if not is_lazy(tensor)]


def _size_of(module: nn.Module, roles: dict[str, str], banks: set[str], factory: Factory) -> Size:
    """Estimate the module's size, as if each tensor were a linear layer."""
    shapes = {name: tuple(x.shape) for name, x in module.named_parameters() if x.requires_grad}
    predictions = factory.shape[0] if isinstance(factory, TextFactory) else 1
    return Size(
        tensors=shapes,
        roles={name: roles.get(name, "hidden") for name in shapes},
        activations=predictions * sum(shape[0] for shape in shapes.values() if shape),
        products=predictions * sum(map(math.prod, shapes.values())),
        predictions=predictions,
        banks=tuple(sorted(banks)),
    )


def _why_untrainable(module: nn.Module) -> str | None:
    trained = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
    for name, tensor in trained.items():
        if tensor.is_complex():
            return f"{name} is complex. Keep its two parts in a last axis, and use torch.view_as_complex."
    return None if trained else "it has no parameters to train."


def _check_dependence(factory: Factory, size: Size) -> str | None:
    """Note whether the module mixes examples. Return why its losses would mean nothing, or None."""
    module = factory.build(0)
    dependence.perturb_weights(module)
    batch = factory.batch_for(module)
    if counter := dependence.counter_outside(module, batch):
        return f"it changes {counter}, which all trials would share. Make that an attribute of self."
    factory.traits = replace(factory.traits, mixes_examples=dependence.mixes_examples(module, batch))
    if not isinstance(factory, TextFactory):
        return None

    def sees_later_tokens() -> bool:
        is_repeatable = dependence.is_repeatable(module, batch)
        return is_repeatable and dependence.sees_later_tokens(module, batch, factory.outputs, size.products)

    # Batch statistics hold a trace of every token. Evaluation does not use them, so its scores are sound.
    for norm in instances.running_norms(module):
        norm.eval()
    leaks_in_training = sees_later_tokens()
    module.eval()
    if leaks_in_training or sees_later_tokens():
        return "it sees later tokens, which are the answers. Give it a causal mask."
    if dependence.is_repeatable(module, batch) and dependence.mixes_examples(module, batch):
        return "it mixes the windows of a batch. Do its layers need batch_first=True?"
    return None
