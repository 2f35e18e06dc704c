"""The option `average`, and the weights at which a model is evaluated."""

import torch
from torch import Tensor

from optrun._rules.numbers import debias, where
from optrun._updates.param import Param


def add_step(p: Param) -> None:
    steps = p.t + p.idle_steps
    if p.shared["average"] == "ema":
        # This weight makes the average free of bias from the first step on.
        decay = p.shared["average_decay"]
        p.state("average").lerp_(_rule_weights(p), (1 - decay) / debias(decay, steps))
    elif p.shared["average"] == "window":
        block, previous = p.state("average_block").add_(_rule_weights(p)), p.state("average_previous")
        is_full = steps % p.shared["average_window"] == 0
        if is_full is not False:  # in a CUDA graph it is a tensor
            previous.copy_(where(is_full, block, previous))
            block.copy_(where(is_full, torch.zeros_like(block), block))


def _has_average(p: Param) -> bool:
    return {"ema": "average", "window": "average_block"}.get(p.shared["average"]) in p.buffers


def begin(p: Param) -> None:
    """Start the average of a tensor that joins late, as if it had been kept while the weight stood still."""
    if not p.shared["average"] or _has_average(p):
        return
    steps = int(p.t) + p.idle_steps - 1
    if not steps:
        return
    if p.shared["average"] == "ema":
        p.state("average", p.w)
    else:
        whole_blocks, rest = divmod(steps, p.shared["average_window"])
        p.state("average_block", p.w * rest)
        p.state("average_previous", p.w * (p.shared["average_window"] if whole_blocks else 0))


def stand_still(p: Param) -> None:
    """Advance the average of a tensor that has no gradient in this step."""
    if _has_average(p):
        add_step(p)


def _rule_weights(p: Param) -> Tensor:
    return p.call(p.rule.averaged) if p.rule.averaged else p.w


def evaluated_weights(p: Param) -> Tensor:
    """Return the weights to evaluate and save after `p.t` steps."""
    if not _has_average(p):
        weights = _rule_weights(p)
    elif p.shared["average"] == "ema":
        weights = p.state("average")
    else:
        window, steps = p.shared["average_window"], p.t + p.idle_steps
        count = steps if steps < window else window + steps % window
        weights = (p.state("average_block") + p.state("average_previous")) / count
    return weights.to(p.weight.dtype)
