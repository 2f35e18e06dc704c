"""Writes the tables and the figure of docs/leaderboard.md."""

import re
from pathlib import Path

from scipy import stats

from optrun._analysis.standings import standings_of
from optrun._figures import style, verdicts
from optrun._report.sentences import interval_text

DOCS = Path(__file__).parents[1] / "docs"
# Steps to a validation loss of 3.28 on the optimizer track of modded-nanogpt, in August 2026.
TRACK = {
    "kl_soap_h": 3040,
    "soap_h": 3125,
    "muon": 3250,
    "normuon": 3250,
    "muon_h": 3250,
    "kron_h": 3375,
    "shampoo": 4100,
    "adamw": 4950,
}


def write(results):
    [standings] = standings_of(results.groups)
    path, workloads = DOCS / "leaderboard.md", list(results.workloads)
    text = path.read_text(encoding="utf-8")
    for name, rows in (
        ("scores", scores(standings, workloads)),
        ("track", against_track(standings, workloads)),
    ):
        text = re.sub(
            f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", as_markdown(list(rows)), text, count=1
        )
    path.write_text(text, encoding="utf-8")
    style.save(verdicts.of_workloads(results.groups), DOCS / "figures" / "leaderboard.png")


def as_markdown(rows):
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))


def scores(standings, workloads):
    yield ["Optimizer", *(f"`{name}`" for name in workloads), "Speed-up"]
    for standing in standings:
        losses = [loss_of(standing.entries[name]) for name in workloads]
        yield [f"`{standing.keys['optimizer']}`", *losses, speedup_of(standing)]


def loss_of(candidate):
    score = candidate.score
    decimals = 3 if score.mean > 0.2 else 4
    mean, margin = f"{score.mean:.{decimals}f}", f"{score.high - score.mean:.{decimals}f}"
    return f"**{mean}** ± {margin}" if candidate.is_a_win else f"{mean} ± {margin}"


def speedup_of(standing):
    if standing.is_baseline:
        return "1"
    if not standing.speedup:
        return ""
    speedup = standing.speedup.estimate
    if standing.speedup.bound:
        return f"{standing.speedup.bound}{speedup.mean:.2f}"
    return f"{speedup.mean:.2f} ({interval_text(standing.speedup)})"


def against_track(standings, workloads):
    """Yield the ranks of the optimizers that both have, and Spearman's correlation on each workload."""
    entries = {standing.keys["optimizer"]: standing.entries for standing in standings}
    names = [name for name in TRACK if name in entries]
    theirs = stats.rankdata([TRACK[name] for name in names])
    ours = [stats.rankdata([entries[name][workload].score.mean for name in names]) for workload in workloads]
    yield ["Optimizer", "Steps on the track", "Rank there", *(f"On `{name}`" for name in workloads)]
    for name, *ranks in zip(names, theirs, *ours, strict=True):
        yield [f"`{name}`", str(TRACK[name]), *(f"{rank:g}" for rank in ranks)]
    yield ["Rank correlation", "", "", *(f"{stats.spearmanr(theirs, ranks).statistic:.2f}" for ranks in ours)]
