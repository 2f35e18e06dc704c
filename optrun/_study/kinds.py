"""The study that each kind of folder holds."""

from optrun._results.folder import RunFolder
from optrun._study.comparison import Comparison
from optrun._study.study import Study
from optrun._study.sweep import Sweep

STUDIES: dict[str, type[Study]] = {"run": Sweep, "sweep": Sweep, "comparison": Comparison}


def study_of(folder: RunFolder) -> Study:
    return STUDIES[folder.plan.kind](folder)
