"""Warnings about trials whose results look like any others, and may mislead."""

import statistics
from collections.abc import Sequence

from optrun._analysis.keys import describe
from optrun._analysis.pooling import Setting
from optrun._analysis.results import Results
from optrun._schema.metrics import TRAIN_LOSS, VAL_LOSS
from optrun._store.summary import Status
from optrun._store.trial import Trial

COLLAPSED = "no better than a constant predictor"
_FAR_ABOVE = 1.25  # times the best validation loss
_LEAST_RISE = 0.05  # of a constant predictor's loss, since near 0 a ratio says nothing
_MOST_SEEDS = 16  # whose logs are read
_MOST_SCALES = 8  # likewise
_MOST_EVALUATIONS = 10_000


def about_sweep(results: Results) -> list[str]:
    """Return the warnings about a run or a sweep."""
    warnings = []
    if count := sum(setting.collapsed for setting in results.settings):
        total = sum(len(setting.trials) for setting in results.settings)
        which = "This run" if total == 1 else f"{count:,} of {total:,} trials"
        warnings.append(f"{which} completed but collapsed: {COLLAPSED}.")
    for keys, settings in results.rankings[:_MOST_SCALES]:
        whose = "the best setting's" if len(settings) > 1 else "the"
        warnings += about_overfitting(
            settings[0], f"{describe(keys)}: {whose}" if keys else whose.capitalize()
        )
    return warnings


def about_overfitting(setting: Setting, whose: str) -> list[str]:
    """Warn if the mean validation loss of the seeds that completed ends far above its best."""
    from optrun._store.reading import read_rows

    completed = [trial for trial in setting.trials if VAL_LOSS.name in trial.summary.metrics]
    logged: dict[float, list[float]] = {}
    for trial in completed[:_MOST_SEEDS]:
        for step, loss in read_rows(trial.log_path, ("step", VAL_LOSS.name), _MOST_EVALUATIONS):
            logged.setdefault(step, []).append(loss)
    if not (means := {step: statistics.fmean(losses) for step, losses in logged.items()}):
        return []
    best_step = min(means, key=means.__getitem__)
    best, final = means[best_step], means[max(means)]
    constant = setting.planned.constant_scores.get(VAL_LOSS.name, 0)
    if final - best <= max((_FAR_ABOVE - 1) * abs(best), _LEAST_RISE * constant):
        return []
    return [
        f"{whose} final validation loss, {VAL_LOSS.format(final)}, is far above its best, "
        f"{VAL_LOSS.format(best)} at step {best_step:.0f}: it overfits, or is unstable."
    ]


def about_divergence(trials: Sequence[Trial]) -> list[str]:
    """Name the likely cause, where there is one to name."""
    from optrun._store.reading import read_curves

    diverged, causes = [trial for trial in trials if trial.status is Status.DIVERGED], []
    if diverged and diverged[0].folder.plan.kind == "run":
        step = diverged[0].summary.steps - 1
        if step or (TRAIN_LOSS.name, "") in read_curves(diverged[0].log_path, points=1):
            causes.append(f"The loss stopped being finite at step {step}. Try a lower optimizer.lr.")
        else:
            causes.append("The loss is not finite from the start. Check the data, the model and the loss.")
    if any(trial.planned.config["train"]["precision"] == "float16" for trial in diverged):
        causes.append(
            "train.precision=float16 overflows above 65,504, which may be the cause. Try bfloat16, or for a "
            "large target, data.standardize_target=true."
        )
    return causes
