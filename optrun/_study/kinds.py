"""The study that each kind of folder holds."""

from optrun._store.folder import RunFolder
from optrun._study.candidates import WORKLOAD
from optrun._study.comparison import Comparison
from optrun._study.study import Study
from optrun._study.sweep import Sweep
from optrun._study.workloads import Workloads

STUDIES: dict[str, type[Study]] = {"run": Sweep, "sweep": Sweep, "comparison": Comparison}


def study_of(folder: RunFolder) -> Study:
    if folder.plan.comparison and WORKLOAD in folder.plan.comparison.group_keys:
        return Workloads(folder)
    return STUDIES[folder.plan.kind](folder)
