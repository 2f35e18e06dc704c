"""What a comparison shows a sceptic: the sensitivity, the trends over `compare.by`, and how to repeat it."""

import html
from pathlib import Path

import pytest
from scipy import stats

from optrun._analysis.results import results_of
from optrun._base.version import VERSION
from optrun._figures.sensitivity import figure_of_neighbours
from optrun._figures.trends import against_numbers
from optrun._store.folder import RunFolder
from tests.support.folders import rows
from tests.support.tasks import TINY

COMPARE = ("compare", *TINY, "rank_by=val_loss", "search.trials=4")
pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def groups_in(folder):
    return results_of(RunFolder.open(Path(folder))).groups


def page_of(folder):
    return html.unescape(Path(folder, "report.html").read_text(encoding="utf-8"))


def test_sensitivity_halves_and_doubles_one_number_at_a_time(cli):
    printed = cli(*COMPARE, "optimizer=momentum,adam", "compare.sensitivity=true", "out=run").out
    found = rows("run/sensitivity.csv")
    assert list(found[0]) == ["optimizer", "key", "value", "difference", "difference_low", "difference_high"]
    [setting] = (row["settings"] for row in rows("run/comparison.csv") if row["optimizer"] == "momentum")
    tuned = dict(word.split("=") for word in setting.split())
    own = [row for row in rows("run/results.csv") if row["optimizer"] == "momentum"]

    def losses(phase, values):
        matching = [row for row in own if row["phase"] == phase and values.items() <= row.items()]
        return {row["seed"]: float(row["test_loss"]) for row in matching}

    centre = losses("final", tuned)
    for key, value in tuned.items():
        neighbours = [row for row in found if (row["optimizer"], row["key"]) == ("momentum", key)]
        origin = key.endswith("momentum")
        expected = [max(0, origin + (float(value) - origin) * factor) for factor in (0.5, 2)]
        assert [float(row["value"]) for row in neighbours] == pytest.approx(expected, rel=0.005)
        changed = losses("sensitivity", tuned | {key: neighbours[0]["value"]})
        assert changed.keys() == centre.keys() and len(centre) == 4
        interval = stats.ttest_rel(list(changed.values()), list(centre.values())).confidence_interval()
        assert [float(neighbours[0][f"difference_{end}"]) for end in ("low", "high")] == pytest.approx(
            interval
        )
    assert "change if lower" in printed and "one tuned number at a time" in page_of("run")
    assert "against each option" not in page_of("run")
    panels = figure_of_neighbours(groups_in("run")).axes
    assert (
        "1 − momentum" in [axes.get_xlabel() for axes in panels]
        and len({axes.get_ylim() for axes in panels}) == 1
    )


def test_a_setting_with_a_clearly_better_neighbour_is_flagged(cli):
    timid = "only.sgd.optimizer.lr=interval(0.04,0.05)"
    printed = cli(*COMPARE, "optimizer=sgd,adam", timid, "train.steps=60", "compare.sensitivity=true").out
    assert (
        "sgd is not fully tuned: optimizer.lr=0.09" in printed
        or "sgd is not fully tuned: optimizer.lr=0.08" in printed
    )


def test_one_test_example_more_on_each_seed_flags_nothing(cli):
    task = ("data=blobs", "model.hidden=[8]", "train.steps=32", "search.trials=4", "compare.seeds=2")
    printed = cli("compare", *task, "optimizer=adamw,sgd", "compare.sensitivity=true", "out=run").out
    gains = [row for row in rows("run/sensitivity.csv") if 0 < float(row["difference_low"]) < 0.002]
    assert gains and not any(f"{row['key']}={row['value']} changes" in printed for row in gains)


def test_a_list_in_by_gives_a_verdict_for_each_combination_and_a_figure_over_its_numbers(cli):
    sweep = ("optimizer=sgd,adam", "train.batch_size=8,32", "scheduler=cosine,linear", "compare.baseline=sgd")
    by = ("compare.by=[train.batch_size,scheduler]", "compare.tunings=2", "compare.seeds=2", "train.steps=60")
    printed = cli(*COMPARE, *sweep, *by, "out=run").out
    verdicts = [f"batch_size={size}, {name}" for size in (8, 32) for name in ("cosine", "linear")]
    trends = [f"From batch_size=8 to batch_size=32, for {name}" for name in ("cosine", "linear")]
    assert [line.partition(":")[0] for line in printed.splitlines()[-6:]] == verdicts + trends
    panels = against_numbers(groups_in("run")).axes
    assert [axes.get_ylabel() for axes in panels] == ["Test loss", "Tuned learning rate", "Speed-up"]
    assert list(panels[0].get_xticks()) == [8, 32]
    assert len({line.get_xdata()[0] for line in panels[0].lines}) == 4  # no bar hides another
    drawn = sorted(y for line in panels[0].lines for y in line.get_ydata())
    assert drawn == pytest.approx(sorted(float(row["mean"]) for row in rows("run/comparison.csv")))


def test_the_report_says_how_to_repeat_it(cli):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/mine.yaml").write_text("_target_: my_rule.step")
    Path("my_rule.py").write_text("import optrun\n\n@optrun.rule\ndef step(p):\n    return p.grad")
    cli(*COMPARE, "optimizer=mine,adam", "out=run")
    page = page_of("run")
    assert f"optrun compare {TINY[0]}" in page and f"optrun {VERSION}, torch " in page
    assert f"{Path('conf/optimizer/mine.yaml')}, my_rule.py<" in page
    assert "tag(near_one,interval(0.4,0.98))" in page
