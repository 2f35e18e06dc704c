"""Makes the user's torch optimizer, from its class or from a function."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from optrun._base.randomness import fixed_generators
from optrun._schema import presets
from optrun._schema.presets import Choice

_TAKEN_FOR_A_GROUP = "Tensor.__contains__ only supports"  # torch's words, for `"key" in tensor`


def make_optimizer(choice: Choice, module: nn.Module, params: list[Any]) -> Any:
    """Call the class or function with `params` first, and with the module if it has a parameter `model`."""
    maker = presets.import_target(choice.target)
    parameters = inspect.signature(maker).parameters
    arguments = {
        name: presets.import_target(value) if presets.names_an_optimizer(name, value) else value
        for name, value in choice.options.items()
    }
    if "model" in parameters:
        arguments["model"] = module
    if next(iter(parameters), None) == "model":
        return maker(params=params, **arguments) if "params" in parameters else maker(**arguments)
    try:
        return maker(params, **arguments)
    except RuntimeError as error:
        if _TAKEN_FOR_A_GROUP in str(error):
            message = "It needs parameter groups. Make them in a function that names `model`."
            raise TypeError(message) from error
        raise


def group_without_a_rate(target: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first group of the optimizer, made for a small model and given no rate."""
    with fixed_generators():
        module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        optimizer = make_optimizer(Choice(target, options), module, list(module.parameters()))
    return optimizer.param_groups[0]
