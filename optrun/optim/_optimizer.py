"""The adapter that makes a rule a `torch.optim.Optimizer`, and its subclass for each core preset."""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor

from optrun._base.errors import InputError
from optrun._models.infer_roles import banks_of, roles_of
from optrun._rules import built_in_rules
from optrun._rules.base import Rule
from optrun._schema import presets
from optrun._schema.options import defaults
from optrun._updates import pieces, sam
from optrun.optim import _groups, _saving
from optrun.optim._groups import EVALUATING_KEY, RULE_KEY, SEED_KEY, options_in, spread_tuples
from optrun.optim._stepper import GroupStepper


@contextmanager
def _without_autocast(groups: list[dict[str, Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for device_type in {tensor.device.type for group in groups for tensor in group["params"]}:
            if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def _options_from_defaults(defaults: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in defaults.items() if key not in (EVALUATING_KEY, "differentiable")}
    kept.setdefault("hyperball", [])  # they hold it only where it is in use, and a preset may turn it on
    return {"seed" if key == SEED_KEY else key: value for key, value in kept.items()}


def _group_of(module: torch.nn.Module) -> dict[str, Any]:
    named, banks = list(module.named_parameters()), banks_of(module)
    group: dict[str, Any] = {"params": named, "param_roles": list(roles_of(module).values())}
    if banks:
        group["param_banks"] = [name in banks for name, _ in named]
    return group


def _without_repeats(params: Any) -> list[Any]:
    """List each tensor once: a tied weight is given once for each use, and must be stepped once."""
    entries: dict[int, Any] = {}
    for entry in [params] if isinstance(params, Tensor) else params:
        tensor = entry[1] if isinstance(entry, tuple) else entry  # it may come with its name
        entries.setdefault(id(tensor), entry)
    return list(entries.values())


class Optimizer(torch.optim.Optimizer):
    """A preset as a torch optimizer. Use `create` or a named class to make one."""

    _seed = 0
    _is_scheduled = False
    _is_averaged = False
    _is_being_made = False

    def __init__(self, params: Any, name: str | Rule, /, **options: Any) -> None:
        self._name = name
        if options.pop(RULE_KEY, None):  # these are another optimizer's `defaults`
            options = _options_from_defaults(options)
        self._fused = options.pop("fused", False)
        if not isinstance(self._fused, bool):
            raise InputError(f"fused={self._fused}: expected True or False.")
        self._find_rule()
        if self._fused and self._rule.sums_over_tensors:
            warnings.warn(
                "fused=True: the step is not compiled, since this rule sums over all tensors.", stacklevel=3
            )
        if self._rule.noisy:
            # Drawn from torch's generator, so that `torch.manual_seed` fixes the noise.
            self._seed = options.pop("seed") if "seed" in options else int(torch.randint(2**31, ()))
            if not isinstance(self._seed, int) or self._seed < 0:
                raise InputError(f"seed={self._seed}: expected a whole number from 0.")
        values = _groups.checked_options(self._preset | spread_tuples(options, self._rule), self._rule)
        if isinstance(params, torch.nn.Module):
            params = [_group_of(params)]
        self._is_being_made = True
        super().__init__(params, values | self._own_keys())
        # A preset's patterns are meant for any model, so they may pick nothing.
        _groups.refuse_idle_patterns(self.param_groups, self._rule, exempt=[self._preset])
        self._is_being_made = False

    def _own_keys(self) -> dict[str, Any]:
        seed = {SEED_KEY: self._seed} if self._rule.noisy else {}
        return {RULE_KEY: self._rule.update.__name__, EVALUATING_KEY: False, **seed}

    def _find_rule(self) -> None:
        """Set up what is not pickled: the rule, its preset's options and the scratch buffer."""
        node = {} if isinstance(self._name, Rule) else presets.load_preset("optimizer", self._name)
        rule = presets.find_target("optimizer", node["_target_"], built_in_rules()) if node else self._name
        if not isinstance(rule, Rule):
            raise InputError(f"{self._name} is not a rule: decorate its function with optrun.rule.")
        self._rule, self._preset = rule, presets.option_values(node)
        self._scratch = pieces.Scratch()

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("_name", "_fused", "_seed", "_is_scheduled")}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_name" in state:  # load_state_dict comes here too, without it
            self._find_rule()
        self._add_later_options()

    def _add_later_options(self) -> None:
        _saving.add_later_options([self.defaults, *self.param_groups], self._rule, self._own_keys())

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = _groups.checked_group(param_group, self.defaults, self._rule)
        _groups.refuse_a_second_estimate([*self.param_groups, group], self._rule)
        params = param_group["params"]
        if not isinstance(params, set):  # left for torch to refuse, since a set has no fixed order
            params = _without_repeats(params)
        super().add_param_group(group | {"params": params})
        if not self._is_being_made:
            added = self.param_groups.pop()  # it comes back unless it is refused
            accepted = [self._preset, self.defaults, *self.param_groups]
            _groups.refuse_idle_patterns([added], self._rule, exempt=accepted)
            self.param_groups.append(added)

    def _follow_schedule(self, has_warmup: bool) -> None:
        """Note that a schedule now sets the rate, and turn on the options that a warmup asks for."""
        self._is_scheduled = True
        if has_warmup:
            for values in (self.defaults, *self.param_groups):
                values.update(self._rule.switched_on_by_warmup(values))

    def _stepper(self, group: dict[str, Any]) -> GroupStepper:
        return GroupStepper(self._rule, group, self.state, self._scratch)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every tensor that has a gradient, in place."""
        self._refuse_while_averaged("step")
        if self._is_evaluating():
            raise RuntimeError("Call train() before step(): since eval(), the model holds averaged weights.")
        sam_groups = [group for group in self.param_groups if self._rule.shared_values(group).get("sam_rho")]
        # torch.distributed.checkpoint makes the state by a step at rate 0, without a closure.
        if not closure and any(group["lr"] for group in sam_groups):
            raise RuntimeError(
                "sam_rho takes two gradients in each step, so call step(closure). The closure calls "
                "zero_grad(), computes the loss, calls backward() and returns the loss."
            )
        with torch.enable_grad():
            loss = closure() if closure else None
        if sam_groups and closure:
            self._take_gradients_uphill(sam_groups, closure)
        self._step_groups()
        return loss

    def _take_gradients_uphill(self, groups: list[dict[str, Any]], closure: Callable[[], Any]) -> None:
        with torch.no_grad():
            params = [p for group in groups for p in self._stepper(group).with_gradients()]
            with sam.uphill(params), torch.enable_grad():
                self.zero_grad()
                closure()

    @torch._disable_dynamo  # as torch's own methods are: a trace would be redone for every step and tensor
    def _step_groups(self) -> None:
        first_index, sharing_steppers = 0, []
        with torch.no_grad(), _without_autocast(self.param_groups):
            for group in self.param_groups:
                stepper = self._stepper(group)
                stepper.take_gradients(first_index)
                first_index += len(group["params"])
                if self._rule.shares_estimate(group):
                    sharing_steppers.append(stepper)
                else:
                    stepper.update(self._fused)
            if sharing_steppers:
                sharing_steppers[0].update(self._fused, sharing_steppers[1:])

    def eval(self) -> None:
        """Put any averaged weights in the model: those of `average=` or of schedule-free."""
        for group in self.param_groups:
            self._stepper(group).switch_to_average()

    def train(self) -> None:
        """Put back the weights that training goes on from."""
        for group in self.param_groups:
            self._stepper(group).switch_to_training()

    def _is_evaluating(self) -> bool:
        return any(group.get(EVALUATING_KEY) for group in self.param_groups)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the model holds its averaged weights, as after `eval()`."""
        self._refuse_while_averaged("averaged")
        was_evaluating = self._is_evaluating()
        try:
            self._is_averaged = True
            self.eval()
            yield
        finally:
            self._is_averaged = False
            if not was_evaluating:
                self.train()

    def _refuse_while_averaged(self, method: str) -> None:
        if self._is_averaged:
            raise RuntimeError(
                f"Call {method}() outside averaged(): training cannot go on from those weights."
            )

    def get_lr(self) -> float:
        """Return the rate of the first parameter group."""
        return float(self.param_groups[0]["lr"])

    def set_lr(self, lr: float) -> None:
        """Set the rate of every parameter group."""
        if self._is_scheduled:
            raise RuntimeError("set_lr: an optrun LRScheduler sets this optimizer's rate.")
        lr = self._rule.options["lr"].check("lr", lr)
        for group in self.param_groups:
            group.update({key: lr for key in ("lr", "initial_lr") if key in group})

    def get_config(self) -> dict[str, Any]:
        """Return the name and the first group's options as strict JSON, to pass to `create` as keywords."""
        rule, group = self._rule, options_in(self.param_groups[0], self._rule)
        import_path = f"{rule.update.__module__}.{rule.update.__name__}"
        name = self._name if isinstance(self._name, str) else import_path
        values = {key: "inf" if group[key] == math.inf else copy.deepcopy(group[key]) for key in rule.options}
        values["lr"] = float(group["initial_lr" if self._is_scheduled and "initial_lr" in group else "lr"])
        seed = {"seed": group[SEED_KEY]} if rule.noisy else {}
        return {"name": name, **values, "fused": self._fused, **seed}

    def state_dict(self) -> dict[str, Any]:
        self._refuse_while_averaged("state_dict")
        with self.register_state_dict_post_hook(_saving.add_header, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # As hooks, these see what the user's hooks made of the dict, and those see the finished state.
        hooks = _saving.LoadingHooks(self, self._rule)
        with (
            self.register_load_state_dict_pre_hook(hooks.before),
            self.register_load_state_dict_post_hook(hooks.after, prepend=True),
        ):
            super().load_state_dict(state_dict)


def define_classes() -> dict[str, type]:
    """Return a class for each core preset, with a signature that lists its options."""
    classes = {}
    for name in presets.preset_names("optimizer"):
        preset = presets.load_preset("optimizer", name)
        if "_class_" in preset:
            classes[preset["_class_"]["name"]] = _define_class(name, preset)
    return classes


def _define_class(name: str, preset: dict[str, Any]) -> type:
    rule, default_lr = built_in_rules()[preset["_target_"]], preset["_class_"]["lr"]
    keywords = _keywords(rule, preset)
    default_of = {keyword.name: keyword.default for keyword in keywords}

    def __init__(self: Optimizer, params: Any, lr: float = default_lr, **options: Any) -> None:
        # A tool that reads the signature passes every default back, also for both ways to give the betas.
        for key in ("betas", "seed"):
            if key in options and options[key] is None:
                del options[key]
        for key in ("beta1", "beta2", "beta3"):
            if "betas" in options and key in options and options[key] == default_of.get(key):
                del options[key]
        Optimizer.__init__(self, params, name, lr=lr, **options)

    self_and_positional = list(inspect.signature(__init__).parameters.values())[:3]
    __init__.__signature__ = inspect.Signature(self_and_positional + keywords)  # type: ignore[attr-defined]
    members = {
        "__init__": __init__,
        "__module__": __package__,
        "__doc__": f"{preset['_doc_']}\n\n{inspect.getdoc(rule.update)}",
    }
    return type(preset["_class_"]["name"], (Optimizer,), members)


def _keywords(rule: Rule, preset: dict[str, Any]) -> list[Parameter]:
    values = defaults(rule.options) | presets.option_values(preset)
    declared: list[tuple[str, Any, Any]] = []  # name, default, annotation
    for name, option in rule.options.items():
        annotation = option.kind.annotation
        declared.append((name, values[name], annotation | None if option.nullable else annotation))
    if "beta2" in rule.options:
        declared.append(("betas", None, Sequence[float] | None))
    if rule.noisy:
        declared.append(("seed", None, int | None))
    declared.append(("fused", False, bool))
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, default, annotation in declared
        if name != "lr"
    ]
