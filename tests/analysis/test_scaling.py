"""What is said of speed-ups over sizes, and of the best rate over widths."""

import numpy as np
import pytest

from optrun._analysis.trends import Course, change_between
from optrun._report.scaling import about_trends
from tests.support.figures import legend_of, panels_in
from tests.support.folders import rows
from tests.support.tasks import TINY
from tests.support.verdicts import STEPS, judged

LEARNABLE = (
    "workload=language",
    "model.layers=1",
    "train.steps=80",
    "train.batch_size=8",
)


def verdict(rng, speedup, noise, **keys):
    """Return AdamW's and Muon's, where a doubling of the steps lowers a loss by 0.2."""
    means = 3 - 0.2 * np.log2(np.outer([1, speedup], STEPS))
    luck = rng.normal(0, noise, (2, 1, 3)).repeat(4, 2) + rng.normal(0, noise, (2, 3, 12))
    group = judged(means[..., None] + luck, tunings=3, names=["adamw", "muon"], baseline=0)
    group.keys = {f"model.{key}": value for key, value in keys.items()}
    for candidate in group.candidates:
        candidate.keys |= group.keys
    return group


@pytest.mark.parametrize(
    ("large", "noise", "expected"),
    [
        (3, 1e-4, "Muon's lead over AdamW grows (2.00× to 3.00×, a change of +50% to +50%)"),
        (8, 1e-4, "Muon's lead over AdamW grows (2.00× to ≥4.00×)"),
        (1.2, 1e-4, "Muon's lead over AdamW shrinks (2.00× to 1.20×, a change of -40% to -40%)"),
        (2, 3e-3, "Muon's lead over AdamW holds ("),
        (2, 3e-2, "the data cannot tell whether Muon's lead over AdamW changes"),
    ],
)
def test_the_sentence_goes_from_the_smallest_size_to_the_largest(large, noise, expected):
    rng = np.random.default_rng(0)
    groups = [
        verdict(rng, speedup, noise, width=width) for speedup, width in ((large, 128), (2, 32), (1, 64))
    ]
    [sentence] = about_trends(groups)
    assert sentence.startswith(f"From width=32 to width=128: {expected}")


def test_nothing_is_said_where_nothing_was_learnt_and_no_lead_is_claimed_in_a_tie():
    rng = np.random.default_rng(0)
    groups = [verdict(rng, 1.01, 3e-2, width=width) for width in (32, 128)]
    assert "Muon's speed-up over AdamW" in about_trends(groups)[0]
    for lost in groups[1].candidates:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lost, "scores", [lost.diverged_score] * 12)
            assert not about_trends(groups)


def test_two_bounds_tell_nothing():
    rng = np.random.default_rng(0)
    [sentence] = about_trends([verdict(rng, 8, 1e-4, width=width) for width in (32, 128)])
    assert "cannot tell" in sentence


def test_each_size_is_judged_where_the_others_are_largest_or_moves_with_them():
    rng = np.random.default_rng(0)
    grid = [
        verdict(rng, 3 / layers, 1e-4, width=width, layers=layers) for width in (8, 16) for layers in (1, 2)
    ]
    by_width, by_depth = about_trends(grid)
    assert by_width.startswith("From width=8 to width=16, for layers=2:") and "(1.50× to 1.50×" in by_width
    assert by_depth.startswith("From layers=1 to layers=2, for width=16:") and "shrinks" in by_depth
    [zipped] = about_trends([grid[0], grid[3]])
    assert zipped.startswith("From width=8, layers=1 to width=16, layers=2:")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("large", "false"), [(2, {Course.GROWS, Course.SHRINKS}), (2.4, {Course.HOLDS, Course.SHRINKS})]
)
def test_a_false_course_is_named_in_at_most_one_comparison_of_twenty(large, false):
    rng = np.random.default_rng(1)
    courses = [
        change_between(*(verdict(rng, size, 0.005).candidates[0].speedup for size in (2, large))).course
        for _ in range(400)
    ]
    assert (
        sum(course in false for course in courses) <= 20 < sum(course != Course.UNCLEAR for course in courses)
    )


@pytest.mark.slow
def test_a_sweep_over_widths_and_rates_says_and_draws_where_the_best_lies(cli, saved):
    sweep = ("model.base_width=null,8", "model.width=32,8", "optimizer.lr=0.0001,0.01,0.04,3")
    printed = cli("-m", *LEARNABLE, *sweep, "out=run").out
    figure = saved["transfer.png"]
    assert [panel.get_title("left") for panel in panels_in(figure)] == ["without muP", "muP from width 8"]
    assert legend_of(figure)[:2] == ["Width 8", "Width 32"]
    for base_width, panel in zip(("null", "8"), panels_in(figure), strict=True):
        found = [row for row in rows("run/results.csv") if row["model.base_width"] == base_width]
        by_width = ([row for row in found if row["model.width"] == width] for width in ("8", "32"))
        best = [min(same, key=lambda row: float(row["val_loss"]))["optimizer.lr"] for same in by_width]
        motion = "stays" if best[0] == best[1] else "moves by 2 doublings"
        sentence = f"the best rate {motion}: it is {best[0]} and {best[1]} at the widths 8 and 32."
        assert f"base_width={base_width}: {sentence}\n" in printed
        rings = [line.get_xdata()[0] for line in panel.lines if line.get_markerfacecolor() == "none"]
        assert rings == list(map(float, best))
    assert "edge of the rates" in cli("-m", *LEARNABLE, sweep[1], "optimizer.lr=0.01,0.02,0.04").out
    assert "best rate" not in cli("-m", *LEARNABLE, sweep[1], "optimizer.lr=1e-5,2e-5,4e-5").out
    assert "best rate" not in cli("-m", *TINY, "model.hidden=[8],[8,8]", "optimizer.lr=0.01,0.03,0.1").out
