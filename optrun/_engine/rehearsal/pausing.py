"""Finds out whether a pickled module or optimizer goes on as the original would.

One that keys its state by `id(tensor)`, or holds a NumPy view of a tensor, is pickled without an error, and
then trains otherwise.
"""

import warnings
from collections.abc import Callable

import torch

from optrun._base.randomness import borrowed_generators
from optrun._engine.runner import Runner, RunnerState
from optrun._models.own import pickling

_STEPS_BEFORE = 2
# After the pause, a twentieth of the run is rehearsed, within these limits.
_SHARE_AFTER, _FEWEST_AFTER, _MOST_AFTER = 0.05, 2, 12
_GPU_ROUNDING = 1e-4  # some of its kernels sum in an order that varies


def survives_a_pause(make_runner: Callable[[RunnerState | None], Runner]) -> bool:
    """Compare a few steps with and without a pause. Each runner must get an objective of its own."""
    with borrowed_generators(), warnings.catch_warnings(action="ignore"):
        try:
            original = make_runner(None)
            original.rehearse(0, _STEPS_BEFORE)
            saved = pickling.dumps(original.state())
            share = round(_SHARE_AFTER * original.setup.specs[0].timing.steps)
            stop = _STEPS_BEFORE + min(_MOST_AFTER, max(_FEWEST_AFTER, share))
            original.rehearse(_STEPS_BEFORE, stop)
        except (Exception, SystemExit):  # training, or its first checkpoint, will show the cause
            return True
        try:
            restored = make_runner(pickling.loads(saved))
            restored.rehearse(_STEPS_BEFORE, stop)
        except (Exception, SystemExit):
            return False
    expected, found = original.weights(), restored.weights()
    tolerance = 0.0 if original.setup.placement.device.type == "cpu" else _GPU_ROUNDING
    return found.keys() == expected.keys() and all(
        tensor.shape == found[name].shape
        and torch.allclose(tensor, found[name], tolerance, tolerance, equal_nan=True)
        for name, tensor in expected.items()
    )
