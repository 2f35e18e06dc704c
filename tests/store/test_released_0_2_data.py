"""A folder of release 0.2.0 reads its data as it did then. fixtures/make_own_data_0_2.py describes each."""

import shlex
import shutil
import zipfile

import pytest
import torch

from tests.support.folders import column, summary, weights
from tests.support.paths import FIXTURES

ARCHIVE = FIXTURES / "own_data_0_2.zip"
FOLDERS = sorted(folder.name for folder in zipfile.Path(ARCHIVE, "interrupted/").iterdir())


@pytest.fixture(autouse=True)
def unpacked(empty_folder):
    shutil.unpack_archive(ARCHIVE)


def assert_same_run(folder, expected):
    torch.testing.assert_close(weights(folder), weights(expected), rtol=0, atol=1e-6)
    assert summary(folder)["test_loss"] == pytest.approx(summary(expected)["test_loss"])
    assert column(f"{folder}/metrics.csv", "train_loss") == pytest.approx(
        column(f"{expected}/metrics.csv", "train_loss")
    )


@pytest.mark.parametrize("name", FOLDERS)
def test_an_interrupted_folder_ends_as_its_release_ended_it(cli, no_figures, name):
    assert "start again" not in cli("resume", f"interrupted/{name}").out
    assert_same_run(f"interrupted/{name}", f"finished/{name}")


@pytest.mark.parametrize("name", ["table", "text"])
def test_its_config_repeats_a_doubtful_file_only_if_told_to(cli, refused, no_figures, name):
    config = ("--config-dir", f"finished/{name}/.hydra", "--config-name", "config")
    assert "data.encoding" in refused(*config)
    cli(*config, "data.strict=false", "out=again")
    assert_same_run("again", f"finished/{name}")


def test_its_config_repeats_a_run_on_the_published_mnist1d(cli, no_figures):
    cli("--config-dir", "finished/mnist1d/.hydra", "--config-name", "config", "out=again")
    assert_same_run("again", "finished/mnist1d")


def test_its_reported_command_repeats_a_run_on_the_published_mnist1d(cli, no_figures):
    command = cli("report", "finished/mnist1d").out.partition("Repeat: optrun ")[2].splitlines()[0]
    cli(*shlex.split(command), "out=again")
    assert_same_run("again", "finished/mnist1d")
