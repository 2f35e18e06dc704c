"""Measures what probes cost, and how long results take to read."""

import subprocess
import sys
import tempfile

from measure import MNIST1D, OPTRUN, SPIRALS, in_turns, print_table, run

PROBES = ("norms", "noise", "sharpness")
WORKLOADS = {
    "The default MLP, 20 probed steps": MNIST1D,
    "`workload=language`, 10 probed steps": ("workload=language",),
}
LOAD = (
    "import optrun, sys; results = optrun.load(sys.argv[1]); results.trials, results.metrics, results.probes"
)
READ_WITH_PANDAS = (
    "import pandas, pathlib, sys; folder = pathlib.Path(sys.argv[1]); "
    "[pandas.concat(map(pandas.read_csv, folder.glob(f'*/{name}.csv'))) for name in ('metrics', 'probes')]"
)


def timed(*command):
    return lambda: run(*command).seconds


def probes():
    def row(name, task):
        measures = [timed(*OPTRUN, *task, f"train.probes=[{probe}]") for probe in ("", *PROBES)]
        plain, *probed = in_turns(3, *measures)
        return [name, f"{plain:.1f} s", *(f"{seconds / plain:.2f}×" for seconds in probed)]

    print_table(
        f"Run | Without | {' | '.join(PROBES)}", (row(name, task) for name, task in WORKLOADS.items())
    )


def reading():
    sweep = (
        "-m",
        *SPIRALS,
        "optimizer.lr=tag(log,interval(1e-4,1))",
        "search.trials=1000",
        "train.probes=norms",
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*OPTRUN, *sweep, f"out={folder}"], stdout=subprocess.DEVNULL, check=True)
        peer, *ours = in_turns(
            3,
            timed(sys.executable, "-c", READ_WITH_PANDAS, folder),
            timed(sys.executable, "-c", LOAD, folder),
            timed(*OPTRUN, "plot", folder, "out=plot.png"),
            timed(*OPTRUN, "export", folder, "out=board"),
        )
    cells = [f"{seconds:.1f} s ({seconds / peer:.1f}×)" for seconds in ours]
    print_table(
        "`pandas.read_csv` on each log | `optrun.load` | `plot` | `export`", [[f"{peer:.1f} s", *cells]]
    )
