import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import torch

from optrun import _data
from optrun._config.request import Arguments, read_request
from optrun._config.trials import make_trial
from optrun._engine.protocol import Job
from optrun._engine.trainer import Trainer
from optrun._launch.running import Running
from optrun._schema import presets
from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder
from optrun._store.plan import StackPlan

ROOT = Path(__file__).parents[1]
OPTIMIZERS = presets.preset_names("optimizer")
SCHEDULES = presets.preset_names("scheduler")
CORE = [name for name in OPTIMIZERS if "_class_" in presets.load_preset("optimizer", name)]
TINY = (
    "data=blobs",
    "data.features=6",
    "data.classes=6",
    "model.hidden=[6]",
    "train.batch_size=32",
    "train.steps=20",
)
TASK = tuple(each for each in TINY if "hidden" not in each)  # for another model
SMALL_TEXT = (
    "data=language",
    "data.characters=3000",
    "data.context=6",
    "train.batch_size=4",
    "train.steps=20",
)
TINY_GPT = (*SMALL_TEXT, "model=gpt", "model.width=8")


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [float(row[name]) for row in rows(path) if row[name]]


def probed(folder):
    """By step, name and tensor. Empty where nothing was probed."""
    path = Path(folder, "probes.csv")
    found = rows(path) if path.exists() else []
    values = {(int(each["step"]), each["name"], each["tensor"]): each["value"] for each in found}
    assert len(values) == len(found)
    return {key: float(value) if value else None for key, value in values.items()}


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def weights(folder):
    return torch.load(Path(folder, "model.pt"), weights_only=True)


def assert_same_results(folder, other):
    logs = sorted(path.relative_to(folder) for path in Path(folder).rglob("metrics.csv"))
    assert logs
    for log in logs:
        first, second = Path(folder, log).parent, Path(other, log).parent
        assert (first / "metrics.csv").read_bytes() == (second / "metrics.csv").read_bytes(), log
        assert probed(first) == probed(second)
        assert summary(first) | {"seconds": 0} == summary(second) | {"seconds": 0}
        if summary(first)["status"] == "completed":
            torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def panels_in(figure):
    return [each for each in figure.axes if each.get_label() != "<colorbar>"]


def y_labels(figure):
    return [" ".join(each.get_ylabel().split()) for each in panels_in(figure)]


def legend_of(figure):
    return [each.get_text() for legend in figure.legends for each in legend.texts]


def words_in(figure):
    """Its title and its notes."""
    return " ".join(word for each in figure.texts for word in each.get_text().split())


def specs_for(*overrides, maker=None):
    request, maker = read_request(Arguments(overrides, multirun=True)), maker or SpecMaker()
    return [make_trial(draft, maker)[1] for draft in request.drafts(request.points())]


def data_of(spec):
    return _data.load(spec.data.choice)


def trainer_of(specs, compiled=False):
    """The engine alone, with all these trials in one stack."""
    runner = Running(specs, _data.Datasets(), is_local=False).runner(len(specs), compiled)
    is_shared = len({spec.seed for spec in specs}) == 1
    plan = StackPlan(list(range(len(specs))), 1, is_shared, len(specs) == 1, 0, runner, runner)
    return Trainer(Job(plan, specs, None, 1), data_of(specs[0]))


def trainer_for(*overrides, compiled=False):
    return trainer_of(specs_for(*overrides), compiled)


def stacks_in(folder):
    return RunFolder.open(Path(folder)).plan.stacks


def first_spec_in(folder):
    return SpecMaker().make(RunFolder.open(Path(folder)).plan.trials[0].config)


_traces = {}


def run_trace(name, program, device):
    """Stands in for `kernels.load`: the graph that would be compiled, interpreted."""
    from optrun._updates import inductor  # slow to load

    if name not in _traces:
        _traces[name], _ = program.trace()
        inductor.compute_once(_traces[name], program.numbers)
    return lambda tensors: _traces[name](*tensors)


def launch(*arguments, **options):
    """The real command, in a process of its own."""
    command = [sys.executable, "-P", "-m", "optrun", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
