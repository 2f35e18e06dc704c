"""Makes a draft into a checked trial that is ready to train, or into a schedule to plot."""

from optrun._base.errors import InputError
from optrun._config import hiding, idle
from optrun._config.draft import TRIAL_KEYS, Draft
from optrun._config.request import is_trial_key
from optrun._schema import presets
from optrun._schema.metrics import METRICS, RANKINGS
from optrun._schema.settings import SECTIONS, Train
from optrun._spec.checks import check_trial, check_variations, checked_schedule
from optrun._spec.declared import declared_by, durations_in
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import Timing, TrialSpec, timing_of
from optrun._store.plan import PlannedTrial
from optrun.schedules._schedule import Schedule


def make_trial(draft: Draft, maker: SpecMaker) -> tuple[PlannedTrial, TrialSpec]:
    """Return what the plan stores of a trial, and its spec."""
    config = hiding.hidden({key: draft.config[key] for key in TRIAL_KEYS}, draft.written, draft.choices)
    spec = maker.make(config)
    check_trial(spec, draft.names, draft.given, draft.swept)
    if reason := spec.problem.why_unmeasured(METRICS[config["rank_by"]]):
        if "rank_by" in draft.given:
            raise InputError(f"rank_by={config['rank_by']}: {reason}.")
        config["rank_by"] = next(metric.name for metric in RANKINGS if metric in spec.problem.metrics)
    trial = PlannedTrial(
        config,
        overrides_of(draft),
        draft.swept,
        draft.names,
        spec.data.fingerprint,
        user_code=[*spec.user_code],
        constant_scores=maker.constant_scores(spec),
    )
    return idle.without(trial, idle.keys_in_trial(spec), draft.written), spec


def overrides_of(draft: Draft) -> list[str]:
    return [str(assignment) for assignment in draft.assignments if is_trial_key(assignment.key)]


def schedule_to_plot(draft: Draft, maker: SpecMaker) -> tuple[Schedule, Timing]:
    """Return the schedule and the durations. The data is read only if epochs must be counted."""
    train, scheduler = Train(**draft.config["train"]), presets.choice_in(draft.config["scheduler"])
    durations = durations_in(vars(train), SECTIONS["train"])
    durations += durations_in(scheduler.options, declared_by("scheduler", scheduler.target).options)
    counts_epochs = train.epochs or any(duration.endswith("ep") for duration in durations)
    timing = maker.make(draft.config).timing if counts_epochs else timing_of(train, None)
    optimizer = optimizer_of(draft.config)
    schedule = checked_schedule(scheduler, optimizer.lr, timing, draft.names, draft.given)
    check_variations(optimizer, scheduler, timing, draft.names, columns=())
    return schedule, timing
