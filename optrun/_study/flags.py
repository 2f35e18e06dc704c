"""Warnings about results that look like any others, and may mislead."""

import statistics
from collections.abc import Mapping, Sequence

from optrun._schema.metrics import TRAIN_LOSS, VAL_LOSS, Metric
from optrun._spec.spec import TrialSpec
from optrun._store.folder import RunFolder
from optrun._store.table import Setting

_FAR_ABOVE = 1.25  # times the best validation loss
_LEAST_RISE = 0.05  # of a constant predictor's loss, since near 0 a ratio says nothing
_UNEVEN = 0.15  # the span of a candidate's scores, over their median
_RIVALS_SPANS = 4  # and over the narrowest span of a rival
_UNEQUAL = 1.03  # the most examples seen, over the fewest
_MOST_SEEDS = 16  # whose logs are read
_MOST_EVALUATIONS = 10_000
COLLAPSED = "no better than a constant predictor"


def about_collapse(settings: Sequence[Setting]) -> list[str]:
    count, total = sum(each.collapsed for each in settings), sum(len(each.trials) for each in settings)
    if not count:
        return []
    which = "This run" if total == 1 else f"{count:,} of {total:,} trials"
    return [f"{which} completed but collapsed: {COLLAPSED}."]


def about_divergence(folder: RunFolder) -> str:
    """Return the likely cause, where there is one to name."""
    from optrun._store.reading import read_curves

    summaries = [folder.summary(number) for number in range(len(folder.plan.trials))]
    trials = zip(folder.plan.trials, summaries, strict=True)
    diverged = [trial for trial, summary in trials if summary.status == "diverged"]
    sentences = []
    if diverged and folder.plan.kind == "run":
        step = summaries[0].steps - 1
        if step or (TRAIN_LOSS.name, "") in read_curves(folder.log_path(0), points=1):
            sentences.append(f"The loss stopped being finite at step {step}. Try a lower optimizer.lr.")
        else:
            sentences.append("The loss is not finite from the start. Check the data, the model and the loss.")
    if any(trial.config["train"]["precision"] == "float16" for trial in diverged):
        sentences.append(
            "train.precision=float16 overflows above 65,504, which may be the cause. Try bfloat16, or for a "
            "large target, data.standardize_target=true."
        )
    return " ".join(sentences)


def about_failures(folder: RunFolder) -> list[str]:
    """Return a sentence for each distinct error, with the first trial that it stopped."""
    sentences: dict[str, str] = {}
    for number in range(len(folder.plan.trials)):
        if (summary := folder.summary(number)).status == "failed":
            cause, path = str(summary.error), folder.trial_path(number) / "traceback.txt"
            sentences.setdefault(cause, f"Trial {number} failed: {cause} ({path})")
    return list(sentences.values())


def about_overfitting(folder: RunFolder, setting: Setting, label: str) -> list[str]:
    """Judged by the mean over the seeds that completed."""
    from optrun._store.reading import read_rows

    completed = [
        n
        for n, each in zip(setting.trials, setting.summaries, strict=True)
        if each.metrics.get(VAL_LOSS.name)
    ]
    logged: dict[float, list[float]] = {}
    for number in completed[:_MOST_SEEDS]:
        for step, loss in read_rows(folder.log_path(number), ("step", VAL_LOSS.name), _MOST_EVALUATIONS):
            logged.setdefault(step, []).append(loss)
    means = {step: statistics.fmean(losses) for step, losses in logged.items()}
    if not means:
        return []
    best_step, final = min(means, key=means.__getitem__), means[max(means)]
    best, constant = means[best_step], folder.plan.trials[completed[0]].constant_scores.get(VAL_LOSS.name, 0)
    if final - best <= max((_FAR_ABOVE - 1) * abs(best), _LEAST_RISE * constant):
        return []
    return [
        f"{label} final validation loss, {VAL_LOSS.format(final)}, is far above its best, "
        f"{VAL_LOSS.format(best)} at step {best_step:.0f}: it overfits, or is unstable."
    ]


def about_uneven_seeds(scores: Mapping[str, Sequence[float]], metric: Metric) -> list[str]:
    """Of the candidates of one verdict. Tuning on one seed may pick a rate that others do not bear."""
    spans = {label: max(each) - min(each) for label, each in scores.items()}
    return [
        f"{label}: its seeds score from {metric.format(min(each))} to {metric.format(max(each))}, far more "
        "unevenly than a rival's. Its rate may have suited only the tuning seed: try a lower range."
        for label, each in scores.items()
        if spans[label] > max(_UNEVEN * abs(statistics.median(each)), _RIVALS_SPANS * min(spans.values()))
    ]


def about_examples_seen(specs: Sequence[TrialSpec]) -> list[str]:
    """An epoch drops its incomplete batch, so equal epochs are not always equal examples."""
    seen: dict[tuple[str, float], dict[int, int]] = {}
    for spec in specs:
        if spec.train.epochs:
            by_examples = seen.setdefault((spec.data.fingerprint, spec.train.epochs), {})
            by_examples[spec.timing.steps * spec.problem.size.batch] = spec.train.batch_size
    for (_, epochs), by_examples in seen.items():
        fewest, most = min(by_examples), max(by_examples)
        if most > _UNEQUAL * fewest and by_examples[fewest] != by_examples[most]:
            return [
                f"train.epochs={epochs:g} is {fewest:,} examples at train.batch_size={by_examples[fewest]}, "
                f"and {most:,} at {by_examples[most]}, since each epoch drops its incomplete batch. For "
                "equal examples, give train.steps a list too, with search.zip."
            ]
    return []
