import functools
import gzip
import hashlib
import http.server
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

import optrun
from optrun import _data
from optrun._base import progress
from optrun._base.errors import InputError
from optrun._data import idx
from optrun._schema.presets import Choice
from tests.support.configs import specs_for
from tests.support.datasets import data_of, load_data
from tests.support.tasks import TINY


def test_npz():
    x, y = np.arange(60.0).reshape(20, 3), np.array(["b", "a"] * 10)
    np.savez("whole.npz", X=x, y=y)
    np.savez(
        "split.npz",
        x_train=x[:15],
        y_train=np.eye(2)[np.arange(15) % 2],
        x_test=x[15:],
        y_test=np.eye(2)[[0] * 5],
    )
    assert load_data("npz", path="whole.npz").classes == ["a", "b"]
    split = load_data("npz", path="split.npz", val_fraction=0)
    assert split.test.y.tolist() == [0] * 5 and split.test.x.min() > split.train.x.max()


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"a": [1]}, "It has a"),
        ({"x": np.ones((4, 2)), "y": [1, 2]}, "do not fit"),
        ({"x": [[1], [np.nan]], "y": [0, 1]}, "example 2 holds nan"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "cannot be read"),
    ],
)
def test_bad_npz(arrays, expected):
    np.savez("bad.npz", **arrays)
    with pytest.raises(InputError, match=expected):
        load_data("npz", path="bad.npz")


def write_idx(folder, zipped, promised=10):
    Path(folder).mkdir()
    for name in idx.FILES:
        images = struct.pack(">4I", 0x803, promised, 2, 3) + bytes([0, 51, 255] * 20)
        content = images if "images" in name else struct.pack(">2I", 0x801, 10) + bytes([0, 1] * 5)
        Path(folder, name + ".gz" * zipped).write_bytes(gzip.compress(content) if zipped else content)


@pytest.mark.parametrize("zipped", [False, True])
def test_idx(zipped):
    write_idx("good", zipped)
    data = load_data("mnist", path="good")
    assert data.shape == (2, 3) and data.test.x[0].tolist() == pytest.approx([0, 0.2, 1] * 2)
    for promised in (11, 2**32 - 1):
        write_idx(str(promised), zipped, promised)
        with pytest.raises(InputError, match="header promises"):
            load_data("mnist", path=str(promised))


def test_download_checks_sums_and_happens_once(monkeypatch, tmp_path):
    write_idx("served", zipped=True)
    sums = [hashlib.md5(Path("served", f"{name}.gz").read_bytes()).hexdigest() for name in idx.FILES]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(
            idx, "DOWNLOADS", {"mnist": (address, sums), "fashion_mnist": (address, ["0" * 32] * 4)}
        )
        first = load_data("mnist")
        with monkeypatch.context() as patch:
            patch.setenv("OPTRUN_CACHE", f"served/{idx.FILES[0]}.gz/unwritable")
            assert load_data("mnist").fingerprint == first.fingerprint
        with pytest.raises(InputError, match="wrong checksum"):
            load_data("fashion_mnist")
        server.shutdown()
    assert (
        load_data("mnist").fingerprint == first.fingerprint == load_data("mnist", path="served").fingerprint
    )
    with pytest.raises(InputError, match=r"failed.*data\.path"):
        load_data("fashion_mnist")


@pytest.mark.parametrize("name", ["spirals", "blobs", "regression", "mnist1d"])
def test_generated_data_is_fixed_by_its_seed(name):
    data = load_data(name)
    assert [len(split.y) for split in (data.train, data.val, data.test)] == [3600, 400, 1000]
    assert load_data(name).fingerprint == data.fingerprint != load_data(name, seed=1).fingerprint


def test_mnist1d_is_what_its_package_makes_and_is_generated_once(monkeypatch, tmp_path):
    from mnist1d.data import get_dataset_args, make_dataset

    recipe = get_dataset_args()
    recipe.num_samples = 200
    expected, tracked = make_dataset(recipe), []
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path))
    np.random.seed(1)
    with progress.shown_by(lambda items, description: tracked.append(len(items)) or items):
        for _ in range(2):
            data = load_data("mnist1d", examples=200, val_fraction=0)
            for split, ending in ((data.train, ""), (data.test, "_test")):
                np.testing.assert_array_equal(split.x, expected["x" + ending].astype(np.float32))
                np.testing.assert_array_equal(split.y, expected["y" + ending])
        assert tracked == [200]
        (tmp_path / "data" / "mnist1d-200.npz").write_bytes(b"PK")
        assert load_data("mnist1d", examples=200, val_fraction=0).fingerprint == data.fingerprint
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert [len(split.y) for split in load_data("mnist1d", examples=123).splits.values()] == [89, 10, 24]


def test_mnist1d_has_20000_examples_unless_the_published_set_is_asked_for(refused):
    [default], published = specs_for(), specs_for("experiment=published_mnist1d")
    assert [len(split.y) for split in data_of(default).splits.values()] == [14_400, 1600, 4000]
    assert [len(split.y) for split in data_of(published[0]).splits.values()] == [4000, 1000]
    assert "from 100 to 1,000,000" in refused("data.examples=1000001")


@pytest.mark.slow
def test_only_the_command_line_says_that_it_generates(cli, no_figures, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    task = ("model=linear", "train.steps=1")
    assert "Generating 200 examples" in cli(*task, "data.examples=200").out
    assert "Generating" not in cli(*task, "data.examples=200").out
    optrun.run(*task, "data.examples=210")
    assert tuple(capsys.readouterr()) == ("", "")


def test_a_command_reads_each_data_set_once(cli, no_figures, monkeypatch):
    seeds, load_choice = [], _data.load
    monkeypatch.setattr(
        _data, "load", lambda choice: seeds.append(choice.options["seed"]) or load_choice(choice)
    )
    cli("-m", *TINY, "train.steps=2", "optimizer=sgd,adam", "data.seed=range(6)", "out=run")
    assert seeds == list(range(6))


def test_data_sets_beyond_the_memory_budget_are_let_go(monkeypatch):
    first, second, third = (
        Choice("spirals", {"noise": 0.2, "val_fraction": 0.1, "seed": seed}) for seed in range(3)
    )
    datasets = _data.Datasets()
    kept, dropped = datasets.get(first), datasets.get(second)
    monkeypatch.setattr(_data, "_HELD_BYTES", 2 * kept.bytes)
    datasets.get(first)
    datasets.get(third)
    assert datasets.get(first) is kept and datasets.get(second) is not dropped


def test_data_that_does_not_fit_in_memory_gets_a_message(refused, monkeypatch):
    np.savez("d.npz", x=np.ones((20, 2)), y=[0, 1] * 10)
    monkeypatch.setattr(_data, "split", lambda *arguments: np.empty(2**60, np.uint8))
    assert "d.npz) does not fit in the memory" in refused("data=npz", "data.path=d.npz")


def test_float16s_range_is_named_as_the_cause(cli, no_figures):
    np.savez("d.npz", x=np.arange(40.0)[:, None] * 1e4, y=np.arange(40) * 7777.7)
    task = ("data=npz", "data.path=d.npz", "train.batch_size=4", "train.steps=3", "train.precision=float16")
    assert "float16 overflows" in cli(*task, "optimizer.lr=0", status=1).out
    assert "float16 overflows" not in cli(*task, "data.standardize_target=true").out


@pytest.mark.slow
def test_the_teachers_inputs_are_ill_scaled_and_its_noise_is_the_floor():
    data, exact = load_data("teacher"), load_data("teacher", noise=0)
    assert data.train.x.std(0)[[0, -1]] == pytest.approx([1, 0.01], rel=0.02)
    assert (data.train.y - exact.train.y).std() == pytest.approx(0.1, rel=0.02)
    assert data.fingerprint == load_data("teacher").fingerprint != load_data("teacher", seed=1).fingerprint


def test_arrays_that_are_not_read_are_named():
    x, y = np.arange(60.0).reshape(20, 3) % 7, np.arange(20) % 2
    np.savez("three.npz", x_train=x, y_train=y, x_val=x, y_val=y, x_test=x, y_test=y)
    assert "arrays left out: x_val, y_val" in load_data("npz", path="three.npz").describe()
