"""The seeds of a comparison. They follow from `seed` alone, so no budget and no rival changes them."""

_SEEDS = 2**32
# Each value of `seed` has a block of seeds, and within it each tuning has one: fresh seeds first.
_FOR_A_COMPARISON, _FOR_A_TUNING, _FOR_FRESH_SEEDS = 10_000_019, 100_000, 10_000


def of_tuning(seed: int, tuning: int) -> int:
    return (seed * _FOR_A_COMPARISON + tuning * _FOR_A_TUNING) % _SEEDS


def of_tuning_trial(tunings_seed: int, count: int) -> int:
    return (tunings_seed + _FOR_FRESH_SEEDS + count) % _SEEDS


def fresh(tunings_seed: int, count: int) -> list[int]:
    return [(tunings_seed + offset) % _SEEDS for offset in range(1, count + 1)]
