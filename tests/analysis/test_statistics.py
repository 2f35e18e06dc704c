"""Intervals, tests and speed-ups, on simulated comparisons of three tunings with four seeds each."""

import numpy as np
import pytest
from scipy import stats

from optrun._analysis.judge import Judge
from optrun._analysis.speedup import Budgets, geometric_mean
from optrun._analysis.statistics import estimate
from optrun._report.sentences import about_group
from tests.support.verdicts import DIVERGED_SCORE, STEPS, judged

TUNINGS, SEEDS = 3, 4


def deviations(case, count):
    """Return each candidate's deviation between tunings and between seeds. A mean of four seeds has half."""
    equal, tenfold = np.ones(count), np.geomspace(1, 10, count)
    return {
        "no luck": (0 * equal, 2 * equal),
        "some luck": (equal, 2 * equal),
        "much luck": (4 * equal, 2 * equal),
        "unequal seeds": (0 * equal, 2 * tenfold),
        "unequal luck": (tenfold, 2 * equal),
        "unequal both": (1.5 * tenfold, 2 * tenfold),
        "one erratic": (np.r_[2 * equal[1:], 60], np.r_[2 * equal[1:], 12]),
        "one ill tuned": (np.r_[2 * equal[1:], 60], 2 * equal),
    }[case]


CASES = ["no luck", "some luck", "much luck", "unequal seeds", "unequal luck", "unequal both"]
CASES += ["one erratic", "one ill tuned"]


def noise(rng, case, count, budgets=1):
    """Return [candidates, budgets, seeds]. A seed's luck is partly shared, and a tuning's always holds."""
    of_tunings, of_seeds = (found[:, None, None, None] for found in deviations(case, count))
    luck = of_tunings * rng.normal(size=(count, 1, TUNINGS, 1))
    own = of_seeds * rng.normal(size=(count, budgets, TUNINGS, SEEDS))
    return (luck + own + 3 * rng.normal(size=(TUNINGS, SEEDS))).reshape(count, budgets, -1)


def judge_of(losses):
    return Judge(losses, TUNINGS, sign=-1, is_lost=[False] * len(losses))


def assert_about_95_percent(covered, case, count=2):
    """The floor that the seeds set is cautious where there is little luck, and so is Šidák for many pairs."""
    is_tight = count <= 3 and case in ("much luck", "unequal luck", "one erratic")
    assert 0.92 <= np.mean(covered) <= (0.985 if is_tight else 0.999)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_interval_of_a_score_covers(case):
    rng = np.random.default_rng(0)
    found = [estimate(noise(rng, case, 2)[1, 0], TUNINGS) for _ in range(2000)]
    assert_about_95_percent([score.low <= 0 <= score.high for score in found], case)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("case", CASES)
def test_the_intervals_of_all_differences_cover_together(case, count):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        judge = judge_of(noise(rng, case, count)[:, 0])
        differences = (judge.difference(row, other) for row in range(count) for other in range(row))
        covered.append(all(found.low <= 0 <= found.high for found in differences))
    assert_about_95_percent(covered, case, count)


def test_the_seeds_alone_would_not_cover_the_luck_of_tuning():
    rng = np.random.default_rng(0)
    found = [estimate(np.subtract(*noise(rng, "much luck", 2)[:, 0])) for _ in range(300)]
    assert np.mean([difference.is_clear for difference in found]) > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_among_14_a_gap_of_ten_deviations_is_found_nine_times_in_ten(case):
    """The two are of middling luck. The deviation is that of a tuning's mean, in the less steady of them."""
    rng, found = np.random.default_rng(0), []
    of_tunings, of_seeds = deviations(case, 14)
    gap = 10 * np.hypot(of_tunings[7], of_seeds[7] / SEEDS**0.5)
    for _ in range(300):
        losses = noise(rng, case, 14)[:, 0]
        losses[7] += gap
        found.append(judge_of(losses).is_ahead(6, 7))
    assert np.mean(found) >= 0.9


@pytest.mark.parametrize("case", ["one erratic", "one ill tuned"])
def test_an_erratic_rival_does_not_blur_two_steady_ones(case):
    rng = np.random.default_rng(0)
    margins = [judge_of(noise(rng, case, 3)[:, 0]).difference(0, 1).margin for _ in range(100)]
    assert np.median(margins) < 20  # the erratic one's mean has a deviation of 35


def simulated_speedup(rng, truth, case):
    """The loss falls by 0.3 for each e-fold of the steps, and the noise is about as on `language`."""
    curves = np.array([2 - 0.3 * np.log(np.array(STEPS) * factor) for factor in (1, truth)])
    losses = curves[:, :, None] + 0.002 * noise(rng, case, 2, len(STEPS))
    baseline, rival = (Budgets(STEPS, own) for own in losses)
    return judge_of(losses[:, -1]).speedup(1, 0, rival, baseline)


@pytest.mark.slow
@pytest.mark.parametrize("truth", [0.5, 1, 1.5])
@pytest.mark.parametrize("case", ["no luck", "much luck", "unequal luck", "unequal both"])
def test_the_interval_of_a_speedup_covers(case, truth):
    rng = np.random.default_rng(0)
    found = [simulated_speedup(rng, truth, case).estimate for _ in range(1000)]
    assert_about_95_percent([speedup.low <= truth <= speedup.high for speedup in found], case)


@pytest.mark.slow
def test_that_of_a_geometric_mean_covers_at_least_as_often():
    rng = np.random.default_rng(0)
    means = [geometric_mean([simulated_speedup(rng, x, "much luck") for x in (0.75, 3)]) for _ in range(500)]
    assert np.mean([mean.estimate.low <= 1.5 <= mean.estimate.high for mean in means]) >= 0.95
    assert np.median([mean.estimate.high / mean.estimate.low for mean in means]) < 1.3


@pytest.mark.slow
def test_the_sentence_the_table_and_the_speedups_never_disagree():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(600):
        count, case, tunings = rng.integers(2, 6), rng.choice(CASES), rng.choice([1, TUNINGS])
        curves = np.array([40, 20, 0])[:, None] + rng.choice([2, 10]) * rng.normal(size=(count, 1, 1))
        losses = curves + noise(rng, case, count, len(STEPS))
        if rng.random() < 0.1:
            losses[-1] = DIVERGED_SCORE
        group = judged(losses, tunings, baseline=rng.integers(count))
        leader, sentence = group.candidates[0], about_group(group)
        for rival in group.candidates[1:]:
            gap = rival.difference
            assert (rival.verdict == "worse") == (gap.low > 0) == (gap.p_value is None or gap.p_value < 0.05)
            if rival is group.baseline:
                assert leader.baseline_difference.p_value == pytest.approx(gap.p_value)
        assert (leader.verdict == "best") == ("tied" not in sentence and "to tell." not in sentence)
        for rival in group.candidates:
            if rival.speedup and not rival.is_baseline:
                speedup, gap = rival.speedup.estimate, rival.baseline_difference
                assert (speedup.low > 1, speedup.high < 1) == (gap.high < 0, gap.low > 0)
                assert speedup.low <= speedup.mean <= speedup.high
                tied = sentence.partition(" are tied")[0] if " are tied" in sentence else ""
                if all(f"c{named.index}" in tied for named in (rival, group.baseline)):
                    assert speedup.low <= 1 <= speedup.high
                seen.add((speedup.low > 1, speedup.high < 1))
    assert len(seen) == 3


def test_two_candidates_get_the_paired_t_test_on_their_tunings():
    losses = noise(np.random.default_rng(1), "much luck", 2)[:, 0]
    expected = stats.ttest_rel(*losses.reshape(2, TUNINGS, SEEDS).mean(2))
    found = judge_of(losses).difference(0, 1)
    assert (found.p_value, found.low, found.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


def test_with_one_tuning_they_get_it_on_their_seeds_with_sidaks_correction():
    losses = np.random.default_rng(0).normal([[0], [2], [4]], size=(3, 8))
    plain = [stats.ttest_rel(losses[row], losses[0]).pvalue for row in (1, 2)]
    found = [rival.difference.p_value for rival in judged(losses).candidates[1:]]
    assert found == pytest.approx([1 - (1 - p) ** 3 for p in plain])


def test_tunings_that_agree_by_chance_name_no_winner():
    accuracies_alike = [[0, 0, 0, 0] * 3, [5, -5, 1, 0] * 3]
    assert [rival.verdict for rival in judged(accuracies_alike, TUNINGS).candidates] == ["inconclusive"] * 2


def test_a_tie_says_how_large_a_difference_it_could_hide():
    group = judged([[1, 1.1, 1.2, 1], [1.1, 1, 1.3, 1.1]], names=("adamw", "lion"))
    hidden = group.candidates[1].difference.high
    assert (
        about_group(group)
        == f"AdamW and Lion are tied. The tie could hide a difference of up to {hidden:.3g} in test loss."
    )


def test_a_candidate_with_a_poor_but_uncertain_score_is_not_called_tied():
    group = judged([[1, 1.01, 0.99, 1], [2, 2.02, 2, 1.99], [1.5, 9, 1, 8]], names=("soap", "lion", "mars"))
    assert about_group(group) == "SOAP is ahead of Lion. The scores of MARS vary too much to tell."


def test_a_bound_is_not_claimed_beside_a_tie():
    baseline, rival = (
        np.array([[2.02], [2.01], [2]]) + np.zeros(4),
        np.array([[1.9], [1.8], [1.7]]) + np.array([1, -1, 1, -1]),
    )
    sentence = about_group(judged([baseline, rival], names=("sgd", "adam"), baseline=0))
    assert (
        "are tied" in sentence and "Adam is roughly 4.00 times as fast as SGD (too wide to tell)" in sentence
    )


def test_two_that_differ_are_not_called_tied_because_each_ties_with_the_leader():
    group = judged([[0, 3, -3, 0], [1, 1.01, 1, 1], [2, 2, 2.02, 2]], names=("soap", "lion", "mars"))
    assert about_group(group).startswith("SOAP is tied with each of Lion and MARS.")
