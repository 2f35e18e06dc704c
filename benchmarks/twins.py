"""Counts the comparisons that name a winner between two AdamWs whose ranges of rates differ a little."""

import contextlib
import csv
import io
import tempfile
from pathlib import Path

from measure import print_table

from optrun._cli.main import main

COMPARISONS, MOST_WINNERS = 40, 4
TWIN = "defaults: [adamw]\n_search_:\n  lr: tag(log, interval(0.00042, 0.14))\n"  # 1.4 times AdamW's
QUICK = ("workload=teacher", "train.steps=150", "search.trials=12", "train.log_every=50")


def names_a_winner(seed):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("conf/optimizer").mkdir(parents=True)
        Path("conf/optimizer/twin.yaml").write_text(TWIN)
        with contextlib.redirect_stdout(io.StringIO()):
            status = main(["compare", *QUICK, "optimizer=adamw,twin", f"seed={seed}", "out=run"])
        if status:
            raise RuntimeError(f"The comparison with seed={seed} ended with status {status}")
        with Path("run/comparison.csv").open(newline="", encoding="utf-8") as file:
            return any(row["verdict"] == "best" for row in csv.DictReader(file))


def false_winners():
    winners = sum(names_a_winner(seed) for seed in range(COMPARISONS))
    target = f"at most {MOST_WINNERS}" + (", missed" if winners > MOST_WINNERS else "")
    print_table("Comparisons of twins | With a winner | Target", [(str(COMPARISONS), str(winners), target)])
