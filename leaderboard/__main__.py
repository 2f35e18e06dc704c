"""python -m leaderboard FOLDER, where FOLDER holds a finished `optrun compare experiment=leaderboard`."""

import json
import sys
from dataclasses import asdict

from leaderboard import fingerprints, page
from optrun._analysis.keys import without
from optrun._analysis.results import results_of
from optrun._config import leaderboard
from optrun._config.entries import entry_of
from optrun._store import runs


def settings_in(results):
    """Return what `settings=leaderboard` reads."""
    return {
        name: {
            "problem": leaderboard.stated_values(config_of(workload.candidates[0]), leaderboard.PROBLEM),
            "optimizers": {rival.names["optimizer"]: fields_of(rival) for rival in workload.candidates},
        }
        for name, workload in results.workloads.items()
    }


def config_of(candidate):
    return candidate.setting.planned.config


def fields_of(candidate):
    entry, options = entry_of(candidate), leaderboard.stated_values(config_of(candidate), ["optimizer"])
    return {
        "options": without(options, *entry.ranges, "optimizer.role_lr"),
        "ranges": {key: asdict(interval) for key, interval in entry.ranges.items()},
        "choices": entry.choices,
        "best_tuning": entry.best_tuning,
    }


def as_json(value, levels, indent=""):
    """Return JSON with a line for each key of the first levels, so that a diff shows what has changed."""
    if not (levels and isinstance(value, dict)):
        return json.dumps(value)
    lines = (f'{indent} "{key}": {as_json(item, levels - 1, indent + " ")}' for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def renew(folder):
    results = results_of(runs.opened(folder))
    if not all(rival.speedup or rival.without_progress for rival in results.candidates):
        sys.exit(f"{folder} is not finished. Finish it with optrun resume.")
    settings = settings_in(results)
    leaderboard.FILE.write_text(as_json(settings, 4) + "\n", encoding="utf-8")
    fingerprints.FILE.write_text(as_json(fingerprints.of(settings), 2) + "\n", encoding="utf-8")
    page.write(results)


if __name__ == "__main__":
    renew(sys.argv[1])
