"""Reading and comparing what a run wrote."""

import csv
import json
from pathlib import Path

import torch


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(path, name):
    """Return the numbers in a column of a CSV file, without its empty cells."""
    return [float(row[name]) for row in rows(path) if row[name]]


def probed(folder):
    """Return a trial's probed values by step, name and tensor. It is empty if nothing was probed."""
    path = Path(folder, "probes.csv")
    found = rows(path) if path.exists() else []
    values = {(int(row["step"]), row["name"], row["tensor"]): row["value"] for row in found}
    assert len(values) == len(found)
    return {key: float(value) if value else None for key, value in values.items()}


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def weights(folder):
    return torch.load(Path(folder, "model.pt"), weights_only=True)


def assert_same_results(folder, other):
    """Check that every trial of `folder` has exactly the same logs, summary and weights in `other`."""
    logs = sorted(path.relative_to(folder) for path in Path(folder).rglob("metrics.csv"))
    assert logs
    for log in logs:
        first, second = Path(folder, log).parent, Path(other, log).parent
        assert (first / "metrics.csv").read_bytes() == (second / "metrics.csv").read_bytes(), log
        assert probed(first) == probed(second)
        assert summary(first) | {"seconds": 0} == summary(second) | {"seconds": 0}
        if summary(first)["status"] == "completed":
            torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)
