"""What a study is. `lifecycle` runs, stores and resumes any of them, one round of trials after another."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from optrun._config.request import Request
from optrun._schema.metrics import Metric
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.folder import RunFolder
from optrun._store.grid import Grid
from optrun._store.plan import PlannedComparison, PlannedTrial, title_of
from optrun._store.table import Setting, describe, ranked, result_rows, settings_of, to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optrun._figures.page import Table


@dataclass
class FirstRound:
    kind: Literal["run", "sweep", "comparison"]
    trials: list[PlannedTrial]
    specs: list[TrialSpec]
    out: Path | None
    comparison: PlannedComparison | None = None  # what the plan keeps for later rounds
    caveats: list[str] = field(default_factory=list)
    searches: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Conclusion:
    """What the terminal shows of a folder."""

    grids: list[Grid]
    narrow: list[Grid]  # in their place where one does not fit. They are split further if need be
    legend: str
    best: str | None  # the command that repeats it
    warnings: list[str] = field(default_factory=list)
    marks_first: bool = False
    sentences: list[str] = field(default_factory=list)  # the result in words, which comes last


class Study(ABC):
    """It reads its folder and nothing else, so it goes on the same after a resume."""

    command: tuple[str, ...] = ()  # the word after `optrun`
    ends_with_report = False

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.plan = folder, folder.plan

    @staticmethod
    @abstractmethod
    def first_round(request: Request, maker: SpecMaker) -> FirstRound: ...

    @abstractmethod
    def next_round(self, maker: SpecMaker) -> list[PlannedTrial]:
        """Called once every planned trial has finished. No trials end the study."""

    @abstractmethod
    def conclusion(self) -> Conclusion: ...

    @property
    def title(self) -> str:
        return title_of(self.plan.trials)

    @property
    def ranking(self) -> Metric:
        return self.plan.ranking

    def best(self) -> str:
        """The best result so far, in a few words."""
        best = ranked(self.shown_settings(), self.ranking)[0]
        if (mean := best.mean(self.ranking)) is None:
            return ""
        result = f"{self.ranking.heading} {self.ranking.format(mean)}"
        return f"{result}: {describe(best.swept)}" if best.swept else result

    def parts(self) -> Mapping[str, "Study"]:
        """Where its results share no scale: a study of each part, by name, which is shown in full."""
        return {}

    def ranked_by(self, name: str) -> RunFolder:
        """The folder as it reads under another ranking. Nothing is written."""
        return RunFolder(self.folder.path, replace(self.plan, rank_by=name), name)

    def tables(self) -> dict[str, str]:
        """The names and texts of the files that sum up its trials."""
        if self.plan.kind == "run":
            return {}
        rows = result_rows(self.folder)
        return {"results.csv": to_csv([list(rows[0]), *(list(row.values()) for row in rows)])}

    def settings(self) -> list[Setting]:
        return settings_of(self.folder)

    def figures(self) -> dict[str, "Figure"]:
        """Its own, by name. They head its part of a report."""
        return {}

    def shown_settings(self) -> list[Setting]:
        """What the curves show."""
        return self.settings()

    def searches(self) -> Mapping[str, Sequence[Setting]]:
        """The settings that were tried, under a label for each search."""
        return {"": self.settings()}

    def report_tables(self) -> list["Table"]:
        """Those of its own, which head its part of a report."""
        return []
