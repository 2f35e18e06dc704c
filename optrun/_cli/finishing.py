"""The listener that gives a folder its tables and figures. The terminal's and `optrun.run`'s extend it."""

from importlib import import_module

from optrun._analysis.results import results_of
from optrun._launch.driver import Listener, Run
from optrun._report.outputs import write_outputs
from optrun._store.folder import RunFolder


class Finisher(Listener):
    folder: RunFolder | None = None  # once there is one that can be resumed

    def opened(self, run: Run) -> None:
        self.folder = run.folder
        import_module("optrun._figures.standard")  # now, while the workers are starting

    def finished(self, folder: RunFolder) -> None:
        self.results = results_of(folder)
        write_outputs(self.results)
