"""Tables, plots and frames pool the same seeds, in any order of the folders, and rank within one scale."""

import re
import shutil
from collections import Counter
from itertools import permutations
from pathlib import Path
from statistics import fmean

import pytest

import optrun
from optrun._schema.metrics import VAL_LOSS
from tests.support.folders import rows, summary
from tests.support.tasks import TASK, TINY

pytestmark = pytest.mark.usefixtures("no_figures")
REGRESSION = ("data=regression", "model.hidden=[6]", "train.steps=20")
TABLE = ("data=csv", "train.steps=5", "train.batch_size=4", "model=linear")


def pooled_rows(cli, *folders):
    """Return the cells of each row of the pooled table."""
    printed = cli("report", *folders, "out=both.html").out.partition("Pooled\n")[2]
    lines = printed.partition("Equal settings")[0].splitlines()[2:]
    return [re.split(r"\s{2,}", line.strip()) for line in lines]


def best_commands(printed):
    return dict(re.findall(r"^Repeat the best(.*?): (.*)", printed, re.MULTILINE))


def write_table(path, factor=1):
    Path(path).write_text("x,y\n" + "".join(f"{n % 7 / 7},{factor * n / 9}\n" for n in range(60)))


@pytest.mark.slow
def test_report_plot_and_load_agree_in_any_order(cli, interrupted):
    task = ("-m", *TINY, "train.checkpoint_every=5")
    interrupted(*task, "seed=0,1", "out=stopped")
    cli(*task, "seed=1,2", "out=first")
    cli(*task, "seed=0,2", "train.probes=[norms]", "out=probed")
    expected = fmean(summary(trial)["val_loss"] for trial in ("probed/0", "first/0", "probed/1"))
    for folders in permutations(("stopped", "first", "probed")):
        [row] = pooled_rows(cli, *folders)
        assert "3" in row and any(cell.startswith(VAL_LOSS.format(expected)) for cell in row)
        cli("plot", *folders, "plot.y=val_loss", "out=drawn.csv")
        last = rows("drawn.csv")[-1]
        assert (float(last["val_loss"]), last["seeds"]) == (pytest.approx(expected, rel=1e-12), "3")
        trials = optrun.load(*folders).trials
        assert trials[~trials.is_repeat].groupby("setting").val_loss.mean().tolist() == [
            pytest.approx(expected)
        ]


@pytest.mark.slow
@pytest.mark.parametrize("edited", ["my_rate.py", "rate.txt"])
def test_runs_are_not_pooled_across_an_edit_of_the_code_or_of_what_it_reads(cli, edited):
    Path("my_rate.py").write_text("def read(step, lr):\n    return float(open('rate.txt').read()) * 1")
    Path("rate.txt").write_text("0.01")
    for seed, out in enumerate(("before", "same", "after")):
        if out == "after":
            Path(edited).write_text(Path(edited).read_text() + "2")
        cli(*TINY, "scheduler=my_rate.read", f"seed={seed}", f"out={out}")
    assert optrun.load("before", "same", "after").trials.setting.tolist() == [0, 0, 1]
    assert sorted(row[0] for row in pooled_rows(cli, "before", "same", "after")) == ["after", "before"]


def test_seeds_that_also_move_the_data_are_one_setting(cli):
    printed = cli("-m", *TINY, "data.seed=${seed}", "seed=0,1,2", "optimizer=sgd,adam", "out=run").out
    assert list(best_commands(printed)) == [""] and printed.count("0/3") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sweep", "labels"),
    [
        ((*REGRESSION, "train.loss=mse,my_loss.small"), ["loss=mse", "loss=my_loss.small"]),
        ((*TINY, "data.noise=0.5,3"), ["noise=0.5", "noise=3"]),
        (("data=blobs,spirals", "train.steps=20"), ["blobs", "spirals"]),
        ((*TABLE, "data.path=a.csv", "data.standardize_target=true,false"), ["true", "false"]),
        ((*TABLE, "data.path=a.csv,b.csv"), ["a.csv", "b.csv"]),
        (
            ("workload=rosenbrock", "train.steps=5", "model.function=beale,rosenbrock"),
            ["beale", "rosenbrock"],
        ),
    ],
)
def test_a_sweep_names_a_best_for_each_scale(cli, sweep, labels):
    Path("my_loss.py").write_text(
        "def small(outputs, targets):\n    return (outputs - targets).square().mean() / 100"
    )
    write_table("a.csv")
    write_table("b.csv", factor=100)
    commands = best_commands(cli("-m", *sweep, "optimizer.lr=0,0.01", "out=run").out)
    assert len(commands) == 2 and all("optimizer.lr=0.01" in command for command in commands.values())
    assert all(scale.endswith(label) for scale, label in zip(commands, labels, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "sweep",
    [
        (*TASK, "train.loss=mse,cross_entropy"),  # ranked by accuracy
        (*TASK, "train.loss=auto,cross_entropy", "rank_by=val_loss"),
        (*TABLE, "data.path=a.csv", "data.standardize=true,false"),
        (*TABLE, "data.path=a.csv,copy.csv", "optimizer=sgd,adam"),
    ],
)
def test_other_inputs_or_a_copy_of_the_data_keep_the_scale(cli, sweep):
    write_table("a.csv")
    shutil.copy("a.csv", "copy.csv")
    assert list(best_commands(cli("-m", *sweep, "out=run").out)) == [""]


def test_a_file_that_was_edited_between_two_runs_is_another_data_set(cli):
    for factor in (1, 100):
        write_table("a.csv", factor)
        cli(*TABLE, "data.path=a.csv", f"out={factor}")
    assert "within each data set" in cli("report", "1", "100", "out=both.html").out


@pytest.mark.slow
def test_the_overview_has_every_candidate_on_its_fresh_seeds(cli):
    cli("compare", *TINY, "optimizer=adamw,sgd", "search.trials=3", "compare.seeds=2", "out=compared")
    cli(*TINY, "optimizer=lion", "out=alone")
    names = Counter(row[0] for row in pooled_rows(cli, "compared", "alone"))
    assert names == {"adamw": 3, "lion": 1, "sgd": 3}  # each tuning chose another setting
    overview = Path("both.html").read_text(encoding="utf-8").partition("</table>")[0]
    shown = re.findall(r"<td>compared</td><td>(\w+)</td><td class=\"number\">(\d+)<", overview)
    assert shown == [(row["optimizer"], "6") for row in rows("compared/comparison.csv")]
