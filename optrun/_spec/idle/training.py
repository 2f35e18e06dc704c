"""When a `train` key cannot change what a trial trains or records."""

from optrun._problems.surface import Surface
from optrun._schema.metrics import RULES_LOG
from optrun._spec.idle.optimizer import Findings
from optrun._spec.spec import TrialSpec

_PROBES_OF_EXAMPLES = {"sharpness", "noise"}


def idle_options(spec: TrialSpec) -> Findings:
    train = spec.train
    if train.epochs is not None:
        yield ("steps",), "with train.epochs, which replaces it. Add train.epochs=null"
    if isinstance(spec.problem, Surface):
        yield ("batch_size", "accumulate"), "on a surface, which has no examples"
    if spec.optimizer.rule:
        yield ("create_graph",), "for a rule. It is for a torch optimizer that differentiates the gradients"
    if not spec.is_probed:
        yield ("probe_every",), "without train.probes"
    if _PROBES_OF_EXAMPLES.isdisjoint(train.probes):
        yield ("probe_examples",), "without train.probes=[sharpness] or [noise]"
    if list(train.probes) == [RULES_LOG] and not spec.optimizer.user_code:
        yield ("probes", "probe_every"), "since only a rule of your own logs values"
