"""optrun's optimizers and schedules, for any torch code.

Each core preset has a class of its usual name (`LAMB`, `AdamW`, `SGD`, ...), with the default rate of
torch or of its paper. `create` takes the command line's names and defaults.
"""

from typing import Any as _Any

from optrun._rules.base import Rule as _Rule
from optrun.optim._optimizer import Optimizer as _Optimizer
from optrun.optim._optimizer import define_classes as _define_classes
from optrun.optim._scheduler import LRScheduler


def create(name: str | _Rule, params: _Any, **options: _Any) -> _Optimizer:
    """Return an optimizer from a preset's name, a rule, or a rule's import path.

    `params` is what torch's optimizers take, or a module, whose tensors then have names and roles.
    """
    return _Optimizer(params, name, **options)


_CLASSES = _define_classes()
globals().update(_CLASSES)
__all__ = ["LRScheduler", "create", *_CLASSES]
