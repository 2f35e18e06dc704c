"""The ways to run a stack, by the names that a plan records. `_launch/running.py` chooses among them."""

from collections.abc import Callable

from optrun._engine.eager import Eager
from optrun._engine.fixed_step import Compiled, Graphed
from optrun._engine.flat import FLAT, Flat
from optrun._engine.runner import Runner, Setup, State
from optrun._store.plan import StackPlan


def _foreign(setup: Setup, state: State | None) -> Runner:
    from optrun._engine.foreign import Foreign  # it loads the library, which no other runner needs

    return Foreign(setup, state)


RUNNERS: dict[str | None, Callable[[Setup, State | None], Runner]] = {
    "eager": Eager,
    "flat": Flat,
    "compiled": Compiled,
    "graphed": Graphed,
    "foreign": _foreign,
}


def make_runner(plan: StackPlan, setup: Setup, state: State | None, may_compile: bool) -> Runner:
    name = plan.cuda_runner if setup.placement.device.type == "cuda" else plan.runner
    if name == "compiled" and not may_compile:
        name = "eager"
    # Saved state fixes the layout. It may come from another device, or from the first release.
    if state and name != "foreign":
        if FLAT in state["buffers"] and FLAT not in setup.objective.trainable:
            name = "flat"
        elif name == "flat":
            name = "eager"
    return RUNNERS[name](setup, state)
