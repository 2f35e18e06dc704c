"""What a run says before and after it trains."""

import re
from pathlib import Path

import pytest
from scipy import stats

from tests.support.folders import summary
from tests.support.tasks import TINY


def test_a_run_prints_its_rate_and_names_its_figure(cli):
    printed = cli(*TINY, "optimizer=sgd", "out=run").out
    assert "Peak learning rate: 0.3\n" in printed
    assert Path(re.search("Figure: (.*)", printed)[1]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("optimizer=adam,sgd seed=0,1", ["0.01 for adam, 0.3 for sgd"]),
        ("optimizer=adam,sgd only.adam.optimizer.lr=0.1,0.2", ["0.3 for sgd"]),
        ("scheduler=table scheduler.values=[0.1,0.5,0.2]", ["0.5"]),
        ("optimizer.lr=0.1,0.2", []),
    ],
)
def test_a_sweep_prints_the_rates_that_its_table_lacks(cli, no_figures, arguments, expected):
    assert re.findall("Peak learning rate: (.*)", cli("-m", *TINY, *arguments.split()).out) == expected


def test_plus_minus_is_a_95_percent_interval_in_a_sweep_as_in_a_comparison(cli, no_figures):
    printed = cli("-m", *TINY, "seed=0,1,2", "out=run").out
    losses = [summary(f"run/{trial}")["train_loss"] for trial in range(3)]
    low, high = stats.ttest_1samp(losses, 0).confidence_interval(0.95)
    assert re.search(r"± +([\d.]+)", printed)[1] == f"{(high - low) / 2:.2g}"
    assert "± is a 95% interval" in printed
