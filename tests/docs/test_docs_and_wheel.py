"""Runs the docs: each page's files are saved, and its commands and programs run in order, at small sizes."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.folders import rows, summary, weights
from tests.support.paths import ROOT
from tests.support.tasks import TINY_GPT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shrunk(words):
    if words[0] in ("plot", "list", "report", "resume", "export") or "--cfg" in words:
        return words
    if "experiment=cooldown" in words:  # it needs several lengths, and a warmup that fits them
        return [*words, "train.steps=10,20", "scheduler.warmup_steps=2", "train.test_examples=64", "seed=0"]
    if "experiment=scale" in words:
        words = [
            *words,
            "model.width=4,8",
            "model.base_width=4",
            "compare.by=model.width",
            "compare.tunings=1",
        ]
    if "experiment=transfer" in words:
        words = [*words, "model.width=4,8", "model.base_width=null,4", "seed=0"]
    is_search = words[0] == "compare" or any("interval(" in word for word in words)
    return [
        *words,
        "train.steps=10",
        "train.eval_every=10",
        "train.eval_examples=64",
        *["search.trials=2"] * is_search,
        *["compare.seeds=2"] * (words[0] == "compare"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(cli, no_figures, page):
    text = page.read_text(encoding="utf-8")
    Path("flowers.csv").write_text(
        "length,species\n" + "".join(f"{index / 7},{'ab'[index % 2]}\n" for index in range(60))
    )
    for name, stride in (("train.bin", 1), ("val.bin", 7)):
        np.arange(0, 3000 * stride, stride, dtype="<u2").clip(max=3000).tofile(name)
    Path("novel.txt").write_text(text * 5, encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if named := re.match(r"# (\S+\.(py|yaml))\n", block):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block)
        elif language == "python":
            exec(block, {})
        elif language == "sh":
            for line in re.findall(r"^optrun (.*)", block, re.MULTILINE):
                # Unlike a shell, shlex keeps the backslash of \$ inside double quotes.
                words = shlex.split(line.replace("\\$", "$"), comments=True)
                cli(*words if page.name == "continuing.md" else shrunk(words))  # its steps name each other
    if page.name == "own-code.md":
        trials = rows("variant/results.csv")
        assert {row["optimizer"] for row in trials} == {"adamw", "muon", "even_muon"}
        assert {row["optimizer"] for row in trials if row["phase"] == "tune"} == {"even_muon"}
        for name, options in (("even_muon", ["optimizer.evenness=0"]), ("muon", [])):
            cli(*TINY_GPT, f"optimizer={name}", *options, "train.precision=float64", f"out={name}")
        torch.testing.assert_close(weights("even_muon"), weights("muon"), rtol=0, atol=1e-3)
    if page.name == "own-data.md":
        assert sorted(row["optimizer"] for row in rows("on_shapes/comparison.csv")) == ["adamw", "muon"]
        assert {row["status"] for row in rows("on_shapes/results.csv")} == {"completed"}
        assert {"0.1.running_mean", "5.weight"} < weights("on_shapes/0").keys()
    for target, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall("^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert all((page.parent / source).exists() for source in re.findall('<img src="(.*?)"', text))


@pytest.mark.slow
def test_generated_tables_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["updated_pages"]():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall("site")
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r})\n"
        "from optrun._schema import presets; from optrun._cli.main import main\n"
        "assert presets.SHIPPED.parent.name == 'site'\n"
        "commands = 'experiment=warmup train.steps=5 out=a', 'plot', 'report a'\n"
        "commands += ('workload=language optimizer=muon train.steps=5 out=b',)\n"
        "sys.exit(sum(main(command.split()) for command in commands))"
    )
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"OPTRUN_CACHE": "cache"})
    assert summary("b")["compiled"] and list(Path("cache/kernels").glob("native-*.so"))
