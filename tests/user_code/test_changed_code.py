"""`reuse` and `optrun.run` give the results of the code, the libraries and the files as they are now."""

import base64
import gc
import hashlib
import importlib
import json
import os
import py_compile
import runpy
import shutil
import sys
import warnings
import weakref
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import optrun
from optrun._launch import choose_executor
from optrun._launch.executors import Processes
from optrun._user_code import inputs, modules, sources
from tests.support.folders import column, summary
from tests.support.tasks import TASK, TINY

pytestmark = pytest.mark.usefixtures("no_figures")
SCHEDULED = (*TINY, "train.steps=4", "optimizer=sgd", "optimizer.lr=1", "scheduler=my_rate.factor")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def schedule(result, imports=""):
    return f"{imports}\ndef factor(step):\n    return {result}\n"


class Runs:
    """Each call reuses all the earlier ones, and returns its last rate."""

    def __init__(self):
        self.folders = []

    def __call__(self, *overrides):
        earlier = [f"reuse=[{','.join(map(repr, reversed(self.folders)))}]"] if self.folders else []
        self.folders.append(str(Path(f"runs/{len(self.folders)}").absolute()))
        with warnings.catch_warnings(record=True, action="always") as caught:
            optrun.run(*SCHEDULED, *overrides, *earlier, f"out={self.folders[-1]}")
        self.warned = " ".join(str(warning.message) for warning in caught)
        self.was_reused = "reused_from" in summary(f"{self.folders[-1]}/0")
        return column(f"{self.folders[-1]}/0/metrics.csv", "lr")[-1]

    def assert_follow(self, change, *overrides, reason):
        """The rate is 0.5 before the change and 0.25 after it, and a trial is reused only between changes."""
        assert self(*overrides) == 0.5
        assert self(*overrides) == 0.5 and self.was_reused, self.warned
        change()
        assert self(*overrides) == 0.25 and reason in self.warned


@pytest.fixture
def runs(empty_folder):
    Path("runs").mkdir()
    return Runs()


@pytest.fixture
def site_packages(empty_folder, monkeypatch):
    monkeypatch.setattr(modules, "_first_states", {})
    (folder := Path("site-packages").absolute()).mkdir()
    sys.path.append(str(folder))
    return folder


def install(folder, name, files, requires=(), version="1.0"):
    """As pip would."""
    record = []
    for path, text in files.items():
        write(folder / path, text)
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record.append(f"{path},sha256={digest},{len(text)}\n")
    about = folder / f"{name}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {other}" for other in requires)]
    write(about / "METADATA", "\n".join(["Metadata-Version: 2.1", *lines]))
    write(about / "RECORD", "".join(record))


def test_an_edit_that_python_takes_for_the_cached_file(runs):
    def edit():
        before = Path("my_rate.py").stat()
        write("my_rate.py", schedule("0.25"))
        os.utime("my_rate.py", ns=(before.st_atime_ns, before.st_mtime_ns))

    write("my_rate.py", schedule("0.50"))
    py_compile.compile("my_rate.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    runs.assert_follow(edit, reason="your code (my_rate.py) has changed")


BY_PATH = """\
from importlib import util
spec = util.spec_from_file_location("anything", "my_pack/values.py")
spec.loader.exec_module(values := util.module_from_spec(spec))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        schedule("VALUE", "from my_pack.values import VALUE"),
        "def factor(step):\n    from my_pack import values\n    return values.VALUE\n",
        schedule("importlib.import_module('my_' + 'pack.values').VALUE", "import importlib"),
        schedule("values.VALUE", BY_PATH),
        schedule("runpy.run_path('my_pack/values.py')['VALUE']", "import runpy"),
    ],
    ids=["at the top", "in a function", "by a computed name", "by its path", "as a script"],
)
def test_an_edit_of_what_the_module_imports(runs, source):
    write("my_rate.py", source)
    write("my_pack/__init__.py", "")
    write("my_pack/values.py", "VALUE = 0.5")
    sys.path.insert(0, str(Path.cwd()))
    importlib.import_module("my_pack.values")  # as a notebook may have
    runs.assert_follow(lambda: write("my_pack/values.py", "VALUE = 0.25"), reason="my_pack/values.py")


def test_a_module_that_the_notebook_imported_before_the_edit(runs):
    write("my_rate.py", schedule(0.5))
    sys.path.insert(0, str(Path.cwd()))
    notebooks = importlib.import_module("my_rate")
    write("my_rate.py", schedule(0.25))
    assert runs() == 0.25
    assert sys.modules["my_rate"] is notebooks and notebooks.factor(0) == 0.5


@pytest.mark.slow
def test_a_module_that_a_process_can_import_only_once(runs, monkeypatch):
    once = "import os\nassert not getattr(os, 'is_registered', False)\nos.is_registered = True"
    monkeypatch.setattr(os, "is_registered", False, raising=False)
    write("my_rate.py", schedule(0.5, once))
    assert runs() == 0.5
    write("my_rate.py", schedule(0.25, once))
    assert runs() == 0.25
    with pytest.raises(ValueError, match="there is no such key"):
        runs("scheduler.nothing=1")
    with pytest.raises(ValueError, match="Restart Python: importing my_rate again raised AssertionError"):
        runs("train.loss=__main__.loss")


@pytest.mark.slow
def test_earlier_copies_of_a_module_are_freed(runs):
    source = "import optrun\nclass Large: pass\n@optrun.rule\ndef rule(p): return p.grad"
    write("my_rate.py", schedule(0.5, source))
    runs("optimizer=my_rate.rule")
    first = weakref.ref(sys.modules.pop("my_rate").Large)
    runs("optimizer=my_rate.rule")
    gc.collect()
    assert first() is None


def test_projects_with_a_module_of_one_name(runs, monkeypatch, tmp_path):
    for name, rate in (("a", 0.5), ("b", 0.25), ("a", 0.5)):
        write(tmp_path / name / "my_rate.py", schedule(rate))
        monkeypatch.chdir(tmp_path / name)
        assert runs() == rate
    assert runs.was_reused


def test_an_edited_rule_and_model_give_what_a_first_call_gives():
    source = (
        "import optrun, torch\n@optrun.rule\ndef rule(p, scale={}): return scale * p.grad\n"
        "def net(in_features, out_features): return torch.nn.Linear(in_features, out_features, bias={})\n"
    )

    def loss(module, *values):
        write(f"{module}.py", source.format(*values))
        parts = (f"optimizer={module}.rule", f"model={module}.net", "optimizer.lr=0.1")
        return optrun.run(*TASK, *parts)[0]["train_loss"]

    assert loss("my_parts", 1.0, True) != loss("my_parts", 2.0, False) == loss("my_others", 2.0, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        schedule("RATE", "RATE = float(open('rate.txt').read())"),
        schedule("float(Path(__file__).with_name('rate.txt').read_text())", "from pathlib import Path"),
        schedule("numpy.loadtxt('rate.txt').item()", "import numpy"),
        schedule("numpy.fromfile('rate.txt', sep=' ').item()", "import numpy"),
        schedule("pandas.read_csv('rate.txt', header=None).iloc[0, 0].item()", "import pandas"),
    ],
    ids=["at import", "beside the module", "loadtxt", "fromfile", "pandas"],
)
def test_a_file_that_the_code_reads(runs, source):
    write("my_rate.py", source)
    write("rate.txt", "0.5")
    runs.assert_follow(
        lambda: write("rate.txt", "0.25"), reason="rate.txt, which your code reads, has changed"
    )


@pytest.mark.slow
def test_a_file_that_only_a_worker_reads(cli, monkeypatch):
    monkeypatch.setattr(choose_executor, "executor_for", lambda *arguments: Processes(1))
    write("my_rate.py", schedule("float(open('rate.txt').read()) if step == 2 else 1"))
    write("rate.txt", "0.5")
    cli(*SCHEDULED, "out=old")
    assert "Reused: 1 of 1" in cli(*SCHEDULED, "reuse=old", "out=copy").out
    write("rate.txt", "0.25")
    assert "Reused: 0 of 1" in cli(*SCHEDULED, "reuse=[copy,old]", "out=new").out
    assert column("new/metrics.csv", "lr")[2] == 0.25


@pytest.mark.slow
def test_a_file_that_a_module_reads_in_a_worker_that_only_unpickled_it(cli, interrupted, monkeypatch):
    write(
        "my_net.py",
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    calls = 0\n"
        "    def forward(self, x):\n"
        "        self.calls += self.training\n"
        "        return super().forward(x) * (float(open('scale').read()) if self.calls > 18 else 1)\n",
    )
    write("scale", "2")
    task = (*TASK, "model=my_net.Net", "train.checkpoint_every=5")
    interrupted(*task, "out=old")
    with monkeypatch.context() as patch:
        patch.setattr(choose_executor, "executor_for", lambda *arguments: Processes(1))
        cli("resume", "old")
    write("scale", "3")
    assert "scale, which your code reads" in cli(*task, "reuse=old").out


@pytest.mark.slow
def test_a_file_that_a_model_reads_as_it_is_made(cli):
    write(
        "my_net.py",
        "import torch\ndef net(in_features, out_features):\n"
        "    return torch.nn.Linear(in_features, out_features, bias=open('bias').read() == 'yes')\n",
    )
    write("bias", "yes")
    cli(*TASK, "model=my_net.net", "out=old")
    assert "Reused: 1 of 1" in cli(*TASK, "model=my_net.net", "reuse=old").out
    write("bias", "no")
    assert "bias, which your code reads" in cli(*TASK, "model=my_net.net", "reuse=old").out


@pytest.mark.slow
@pytest.mark.parametrize(
    "result",
    [
        "0.25 if os.path.exists('flags/lower') else 0.5",
        "0.25 if glob.glob('flags/*') else 0.5",
        "0.25 if can_open('flags/' + 'lower') else 0.5",
    ],
)
def test_a_file_that_appears(runs, result):
    can_open = "def can_open(path):\n    with contextlib.suppress(OSError), open(path): return True"
    write("my_rate.py", schedule(result, f"import contextlib, glob, os\n{can_open}"))
    Path("flags").mkdir()
    runs.assert_follow(Path("flags/lower").touch, reason="flags")


def test_a_file_that_an_option_names_whatever_reads_it(runs):
    write("my_rate.py", "import os\ndef factor(step, path=''):\n    return 1 / os.lstat(path).st_size\n")
    write("rate.bin", "ab")
    runs.assert_follow(lambda: write("rate.bin", "abcd"), "scheduler.path=rate.bin", reason="rate.bin")


@pytest.mark.slow
@pytest.mark.parametrize("lookup", ["os.environ['MY_RATE']", "os.getenv('MY_' + 'RATE')"])
def test_a_variable_of_the_environment(runs, monkeypatch, lookup):
    write("my_rate.py", schedule(f"float({lookup})", "import os"))
    monkeypatch.setenv("MY_RATE", "0.50000")
    runs.assert_follow(lambda: monkeypatch.setenv("MY_RATE", "0.25"), reason="the environment")
    assert "0.50000" not in Path("runs/0/.optrun/plan.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lookup", "imports"),
    [
        ("expandvars('$MY_RATE')", "from os.path import expandvars"),
        ("OmegaConf.create({'a': '${oc.env:MY_RATE}'}).a", "from omegaconf import OmegaConf"),
    ],
)
def test_a_variable_that_a_library_expands(runs, monkeypatch, lookup, imports):
    write("my_rate.py", schedule(f"float({lookup})", imports))
    monkeypatch.setenv("MY_RATE", "0.5")
    runs.assert_follow(lambda: monkeypatch.setenv("MY_RATE", "0.25"), reason="the environment")


def test_a_file_that_linecache_has_read_before(runs):
    write("my_rate.py", schedule("float(linecache.getline('my_rate.txt', 1))", "import linecache"))
    for rate in (0.5, 0.25):
        write("my_rate.txt", str(rate))
        assert runs() == rate


def test_a_module_that_the_code_only_looks_for(runs):
    write(
        "my_rate.py",
        schedule("0.25 if find_spec('my_extra') else 0.5", "from importlib.util import find_spec"),
    )
    runs.assert_follow(lambda: write("my_extra.py", ""), reason="my_extra")


def test_a_path_from_the_environment_is_checked_but_not_stored(monkeypatch):
    monkeypatch.setenv("MY_FOLDER", "private")
    write("private/rate", "0.5")
    known = {"my_rate": {"option:${oc.env:MY_FOLDER}": inputs.ABSENT}}
    state = inputs.PresentState().state(inputs.Kind.FILE, "private/rate")
    stored = inputs.concealed({"my_rate": {"file:private/rate": state}}, known)
    [key] = stored["my_rate"]
    assert "private" not in key and inputs.PresentState().state(*inputs.split_key(key)) == state
    write("private/rate", "0.25")
    assert inputs.PresentState().state(*inputs.split_key(key)) != state


def test_a_copied_project_reads_its_own_files(runs, monkeypatch, tmp_path):
    write("a/my_rate.py", schedule("float(open(__file__[:-2] + 'txt').read())"))
    write("a/my_rate.txt", "0.5")
    shutil.copytree("a", "b")
    write("b/my_rate.txt", "0.25")
    monkeypatch.chdir("a")
    runs.assert_follow(lambda: monkeypatch.chdir(tmp_path / "b"), reason="has moved")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("imports", "reason"),
    [
        ("import os; os.system('')", "starts a process"),
        ("import threading; threading.Thread().start()", "uses Thread"),
        ("import sqlite3; sqlite3.connect(':memory:').close()", "opens a database"),
        ("import torch\ndef unused(): return torch.jit.load('net.pt')", "uses jit.load"),
        ("import my_wrapper", "my-reader has compiled code"),
        ("import __main__", "the main program"),
        ("import linecache", "uses linecache"),
        ("from importlib.util import find_spec; find_spec('my' + str(2))", "by a computed name"),
    ],
)
def test_code_whose_reads_cannot_be_seen_is_trained_again(runs, site_packages, imports, reason):
    install(
        site_packages, "my_reader", {"my_reader/__init__.py": "", f"my_reader/c{EXTENSION_SUFFIXES[0]}": ""}
    )
    install(site_packages, "my_wrapper", {"my_wrapper.py": ""}, requires=["my-reader>=1"])
    write("my_rate.py", schedule(0.5, imports))
    assert runs() == runs() == 0.5
    assert not runs.was_reused and reason in runs.warned


def test_the_users_package_is_installed_again(runs, site_packages):
    install(site_packages, "my_rate", {"my_rate.py": schedule(0.5)})
    runs.assert_follow(
        lambda: install(site_packages, "my_rate", {"my_rate.py": schedule(0.25)}), reason="my-rate"
    )


def test_the_users_installed_package_reads_a_file(runs, site_packages):
    install(site_packages, "my_rate", {"my_rate.py": schedule("RATE", "RATE = float(open('rate').read())")})
    write("rate", "0.5")
    runs.assert_follow(lambda: write("rate", "0.25"), reason="rate, which your code reads")


@pytest.mark.slow
@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_library_of_a_library_changes(runs, site_packages, is_in_place):
    def change():
        if is_in_place:
            write(site_packages / "my_values.py", "VALUE = 0.25")
        else:
            install(site_packages, "my_base", {"my_values.py": "VALUE = 0.25"})

    install(site_packages, "my_base", {"my_values.py": "VALUE = 0.5"})
    install(site_packages, "my_lib", {"my_lib.py": "from my_values import VALUE"}, requires=["my_base"])
    write("my_rate.py", schedule("VALUE", "from my_lib import VALUE"))
    runs.assert_follow(change, reason="the package my-base has changed")


def test_an_optional_library_is_installed(runs, site_packages):
    write("my_rate.py", schedule("VALUE", "try: from my_lib import VALUE\nexcept ImportError: VALUE = 0.5"))
    runs.assert_follow(
        lambda: install(site_packages, "my_lib", {"my_lib.py": "VALUE = 0.25"}),
        reason="my_lib has been installed",
    )


def test_another_torch(cli, site_packages):
    cli(*TINY, "out=old")
    install(site_packages, "torch", {"other_build.py": ""})
    sys.path.insert(0, str(site_packages))
    assert "Restart Python: torch has changed" in cli(*TINY, status=2).err
    modules._first_states.clear()  # as a restart does
    assert "the package torch has changed" in cli(*TINY, "reuse=old").out


def test_a_trial_of_a_worker_with_another_torch(cli):
    cli(*TINY, "out=old")
    versions = summary("old")["versions"] | {"torch": "1.0.0+cpu"}
    write("old/summary.json", json.dumps(summary("old") | {"versions": versions}))
    assert "torch 1.0.0+cpu trained them" in cli(*TINY, "reuse=old").out


def test_an_edited_optrun(cli, monkeypatch):
    monkeypatch.setattr(sources, "files_of_optrun", lambda: [Path("rule.py")])
    monkeypatch.setattr(modules, "_OPTRUN_LOADED_AT", float("inf"))
    write("rule.py", "1")
    cli(*TINY, "out=old")
    write("rule.py", "2")
    assert "reused: optrun has changed" in cli(*TINY, "reuse=old").out
    monkeypatch.setattr(modules, "_OPTRUN_LOADED_AT", 0)
    assert "Restart Python" in cli(*TINY, status=2).err


def test_the_c_source_is_part_of_optrun():
    assert {"kernels.c", "layers.h", "stages.py"} <= {path.name for path in sources.files_of_optrun()}


def test_a_change_spares_the_trials_that_do_not_depend_on_it(cli):
    write("my_pack/__init__.py", "")
    write("my_pack/a.py", schedule(0.5))
    write("my_pack/b.py", schedule(0.5))
    write("my_c.py", schedule("float(open('rate').read())"))
    write("rate", "0.5")
    sweep = ("-m", *TINY, "scheduler=constant,my_pack.a.factor,my_pack.b.factor,my_c.factor")
    cli(*sweep, "out=old")
    write("my_pack/b.py", schedule(0.25))
    write("rate", "0.25")
    cli(*sweep, "reuse=old", "out=new")
    assert ["reused_from" in summary(f"new/{trial}") for trial in range(4)] == [True, True, False, False]


def test_the_calling_program_is_no_input_though_a_library_looks_at_the_stack(runs):
    write("my_rate.py", schedule(0.5, "import traceback; traceback.format_stack()"))
    for program in ("runs()", "runs()  # edited"):
        write("program.py", program)
        runpy.run_path("program.py", {"runs": runs})
    assert runs.was_reused


def test_a_file_that_changes_during_the_run_and_then_back(runs):
    write("my_rate.py", schedule("float(open('rate').read()) + 0 * open('rate', 'w').write('0.25')"))
    for _ in range(2):
        write("rate", "0.5")
        runs()
    assert not runs.was_reused


def test_resuming_is_refused_once_a_file_that_was_read_has_changed(cli, interrupted, refused):
    write("my_rate.py", schedule("RATE", "RATE = float(open('rate').read())"))
    write("rate", "0.5")
    interrupted(*SCHEDULED, "train.checkpoint_every=1", "out=run")
    write("rate", "0.25")
    assert "What your code reads (rate) has changed" in refused("resume", "run")
    write("rate", "0.5")
    cli("resume", "run")
    assert "Reused: 1 of 1" in cli(*SCHEDULED, "train.checkpoint_every=1", "reuse=run").out


def test_a_run_that_an_earlier_version_began_is_not_reused(cli, interrupted):
    interrupted(*TINY, "train.checkpoint_every=5", "out=run")
    plan = json.loads(Path("run/.optrun/plan.json").read_text())
    del plan["inputs"]
    plan["stacks"][0]["single"] = True
    write("run/.optrun/plan.json", json.dumps(plan | {"format": 1}))
    cli("resume", "run")
    assert "an earlier version of optrun began" in cli(*TINY, "train.checkpoint_every=5", "reuse=run").out


def test_every_form_of_import_is_found():
    source = (
        "import a, b.c as d  # import no\nif x: import e; import f\nfrom . import (g,  # (no)\n  h as no)\n"
        "def late():\n\tfrom ..i import \\\n j\nfrom k import *\n"
        "important = 'to import nothing'\nfrom.l import m"
    )
    expected = {"a", "b.c", "e", "f", "p.q", "p.q.g", "p.q.h", "p.i", "p.i.j", "k", "p.q.l", "p.q.l.m"}
    assert set(sources.imports_in(source, package="p.q")) == expected


def test_run_warns_of_what_the_terminal_would(cli, capsys):
    write("my_rate.py", "def factor(step, value=0):\n    return [0, 0][value]\n")
    with pytest.warns(UserWarning) as caught:
        optrun.run(*SCHEDULED, "scheduler.value=0,2", "data.classes=2", "data.seed=0")
    messages = " ".join(str(warning.message) for warning in caught)
    assert "collapsed" in messages and "Trial 1 failed: IndexError" in messages
    assert {warning.filename for warning in caught} == {__file__}
    assert capsys.readouterr() == ("", "")
    with pytest.warns(UserWarning, match="float16 overflows"):
        optrun.run(*TINY, "optimizer=sgd", "optimizer.lr=1e9", "train.precision=float16")
    with warnings.catch_warnings(action="error"):
        optrun.run(*TINY)
