"""The keys that belong to no preset."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from optrun._base import limits
from optrun._schema.metrics import DEFAULT_RANKING, PROBES, RULES_LOG, RankingName
from optrun._schema.options import (
    FINITE,
    PERIOD,
    TEXT,
    Kind,
    Period,
    Positive,
    PositiveCount,
    Seed,
    Texts,
    integer,
    items_in,
    list_of,
    number,
    one_of,
    options_of,
)
from optrun._schema.presets import name_or_import_path

_LOSS = name_or_import_path(("auto", "cross_entropy", "mse"), "f(outputs, targets)")
_INCHES = number("inches from 1.5 to 40", lambda x: 1.5 <= x <= 40)


def _to_device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", TEXT.convert(value)):
        raise ValueError("Did you mean cuda?" if str(value).lower() == "gpu" else "")
    return value


def _to_limit(value: Any) -> int | None:
    return None if value == "all" else integer(1).convert(value)


_COUNT_OR_ALL = Kind("a whole number from 1, or all", lambda value: _to_limit(value) or "all")


@dataclass(frozen=True)
class Top:
    seed: Seed = 0
    device: Annotated[str, Kind("auto, cpu, cuda, cuda:N or mps", _to_device)] = "auto"
    rank_by: RankingName = DEFAULT_RANKING.name
    out: str | None = None
    reuse: Texts = None
    settings: str | None = None
    start_from: str | None = None


@dataclass(frozen=True)
class Train:
    steps: Annotated[int, integer(1, limits.STEPS)] = 2000
    epochs: Positive | None = None
    batch_size: PositiveCount = 100
    accumulate: PositiveCount = 1
    eval_every: Period = "5%"
    eval_examples: Annotated[int, Kind("a whole number from 1, or all", _to_limit)] | None = None
    test_examples: Annotated[Any, _COUNT_OR_ALL] = None
    log_every: Period = 1
    checkpoint_every: Period | None = None
    keep_at: Annotated[Any, list_of(PERIOD)] = ()
    keep_last: bool = True
    precision: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    compile: Literal["auto", True, False] = "auto"
    recompute: bool = False
    create_graph: bool = False
    log_norms: bool = False
    loss: Annotated[str, _LOSS] = "auto"
    probes: Annotated[Any, list_of(one_of(*PROBES, RULES_LOG))] = ()
    probe_every: Period | None = None
    probe_examples: Annotated[int, integer(2)] = 1024


@dataclass(frozen=True)
class Search:
    trials: Annotated[int, integer(1, limits.TRIALS)] = 32
    method: Literal["sobol", "bayes"] | None = None
    zip: Texts = None
    branch: bool = False


@dataclass(frozen=True)
class Compare:
    tunings: Annotated[int, integer(1, 100)] = 3
    seeds: Annotated[int, integer(2, 1000)] = 4
    test_examples: Annotated[Any, _COUNT_OR_ALL] = 8192
    sensitivity: bool = False
    by: Texts = None
    carry: bool = False
    baseline: Annotated[Any, Kind("a candidate's value, or a list of its values", lambda value: value)] = None


def _to_range(value: Any) -> list[float | None]:
    ends = [None if end is None else FINITE.convert(end) for end in items_in(value)]
    if len(ends) != 2:
        raise ValueError
    if ends[0] is not None and ends[1] is not None and ends[0] >= ends[1]:
        raise ValueError("The first must be below the second.")
    return ends


_Range = Annotated[Any, Kind("[LOW,HIGH], each a number or null", _to_range)]


@dataclass(frozen=True)
class Plot:
    size: Annotated[Any, list_of(_INCHES, range(1, 3))] = None
    yscale: Literal["linear", "log"] | None = None
    labels: Texts = None
    metrics: str | None = None
    title: str | None = None
    xlim: _Range = None
    ylim: _Range = None
    xlabel: str | None = None
    ylabel: str | None = None
    note: bool = True
    # The rest are for results, not schedules.
    x: str | None = None
    y: Texts = None
    color: str | None = None
    style: str | None = None
    facet: str | None = None
    xscale: Literal["linear", "log"] | None = None


@dataclass(frozen=True)
class Cluster:
    backend: Literal["local", "dask"] = "local"
    workers: Annotated[int, integer(1, 1024)] | None = None
    address: str | None = None

    @property
    def is_local(self) -> bool:
        return self.backend == "local" and not self.workers and not self.address


@dataclass(frozen=True)
class CommandSettings:
    """The sections that hold for a whole command."""

    search: Search
    compare: Compare
    plot: Plot
    cluster: Cluster
    reuse: list[str]
    tuned_in: str | None  # the comparison that `settings` names


TOP = options_of(Top)
_SECTION_CLASSES = (Train, Search, Compare, Plot, Cluster)
SECTIONS = {section.__name__.lower(): options_of(section) for section in _SECTION_CLASSES}
