"""report.html, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.tasks import TINY

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE = """<script>
addEventListener("load", () => {
  const table = [...document.querySelectorAll("table")].at(-1);
  const heading = [...table.querySelectorAll("th")].find((each) => each.textContent === "lr");
  const cells = () => [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex].textContent);
  const sorted = () => (heading.click(), cells());
  document.title = JSON.stringify({
    up: sorted(), down: sorted(),
    images: [...document.images].map((each) => [each.alt, each.naturalWidth > 0]),
    requests: performance.getEntriesByType("resource").length,
    headings: [...document.querySelectorAll("h2")].map((each) => each.textContent),
  });
});
</script>"""


def in_browser(page):
    Path("probed.html").write_text(Path(page).read_text(encoding="utf-8") + PROBE, encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", "--user-data-dir=profile", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, Path("probed.html").absolute().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_sorts_shows_its_figures_and_fetches_nothing(cli):
    folder = "<img src=x onerror=alert(1)> & co"
    cli("-m", *TINY, "optimizer.lr=0.01,1e-05,0.002", "optimizer.beta1=0.5,0.9", "seed=0,1", f"out={folder}")
    cli("report", folder)
    seen = in_browser(f"{folder}/report.html")
    assert seen["up"] == ["1e-05"] * 2 + ["0.002"] * 2 + ["0.01"] * 2 == seen["down"][::-1]
    assert [is_shown for _, is_shown in seen["images"]] == [True] * 4
    assert seen["requests"] == 0 and seen["headings"] == [folder]
    assert sorted(path.stem for path in Path(folder).glob("*.pdf")) == [
        f"report-{name}" for name in ("budget", "curves", "heatmap", "options")
    ]


@pytest.mark.slow
def test_several_folders_at_once(cli):
    cli(*TINY, "out=run")
    cli("-m", "data=regression", "train.steps=5", "optimizer=sgd,adam", "out=sweep")
    cli("report", "run", "sweep", "sweep/1", "out=pages/all.html")
    page = Path("pages/all.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == ["Overview", "run", "sweep", "sweep/1"]
    assert "optrun data=regression train.steps=5 optimizer=adam" in page


def test_a_report_warns_of_a_damaged_log(cli, no_figures):
    cli(*TINY, "out=run")
    Path("run/metrics.csv").write_text("")
    assert "metrics.csv is lost, cut short or edited" in cli("report", "run").out
