"""A comparison over several workloads."""

from dataclasses import replace
from typing import TYPE_CHECKING

from optrun._schema.metrics import Metric
from optrun._store.grid import Grid
from optrun._study import overall, sentences, verdict_table
from optrun._study.candidates import without_workload
from optrun._study.comparison import Comparison
from optrun._study.study import Conclusion
from optrun._study.verdict import Group

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optrun._figures.page import Table


class Workloads(Comparison):
    """A comparison on each of several workloads, and how its candidates stand over them all."""

    def parts(self) -> dict[str, Comparison]:
        parts = {}
        for workload, groups in overall.by_workload(self.groups).items():
            parts[workload] = Comparison(self.folder)
            parts[workload].groups = list(map(_within_its_workload, groups))
        return parts

    @property
    def ranking(self) -> Metric:
        return self.plan.ranking

    def best(self) -> str:
        return "; ".join(f"{name}: {best}" for name, part in self.parts().items() if (best := part.best()))

    def grids(self) -> list[Grid]:
        workloads = overall.by_workload(self.groups).values()
        verdicts = [grid for groups in workloads for grid in verdict_table.grids_of(groups)]
        return [*verdicts, overall.grid_of(self.groups)]

    def conclusion(self) -> Conclusion:
        grids = [overall.grid_of(self.groups)]
        said = [*map(sentences.about_group, self.groups), *sentences.about_workloads(self.groups)]
        return Conclusion(grids, grids, overall.LEGEND, best=None, sentences=said)

    def tables(self) -> dict[str, str]:
        return super().tables() | {"overall.csv": overall.to_csv_text(self.groups)}

    def report_tables(self) -> list["Table"]:
        from optrun._figures.page import Table

        return [Table("Candidates by workloads", overall.LEGEND, overall.grid_of(self.groups))]

    def figures(self) -> dict[str, "Figure"]:
        from optrun._study import verdict_figures

        return {"overall": verdict_figures.of_workloads(self.groups)}


def _within_its_workload(group: Group) -> Group:
    candidates = [replace(each, keys=without_workload(each.keys)) for each in group.candidates]
    return replace(group, keys=without_workload(group.keys), candidates=candidates)
