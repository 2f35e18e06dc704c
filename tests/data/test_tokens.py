"""`data=tokens`: each format of file, what is refused, and that nothing is loaded."""

import os
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data import token_files, tokens
from tests.support.configs import specs_for, write
from tests.support.datasets import load_data
from tests.support.folders import assert_same_results, summary, weights
from tests.support.plain_gpt import PlainGPT, loss_on

pytestmark = pytest.mark.usefixtures("no_figures")
GPT2 = 50_257
IDS = np.random.default_rng(0).zipf(1.2, 4000).clip(max=GPT2) - 1
TASK = (
    "data=tokens",
    "model=gpt",
    "model.width=8",
    "data.context=6",
    "train.batch_size=2",
    "train.steps=6",
    "train.eval_examples=4",
    "train.eval_every=6",
)


def shard(ids, magic=20240520, version=1, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(ids)
    return header.tobytes() + np.asarray(ids, dtype).tobytes()


def npy(array):
    np.save("scratch.npy", array)
    return Path("scratch.npy").read_bytes()


def bare(ids):
    return np.asarray(ids, "<u2").tobytes()


def saved(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return name


def ids_of(split):
    places = np.arange(len(split.x))
    assert (split.x[places[1:]] == split.y[places[:-1]]).all()
    return [*split.x[places], *split.y[places[-1:]]]


FORMATS = {
    "nanogpt.bin": bare,
    "llmc.bin": shard,
    "llama3.bin": lambda ids: shard(ids, 20240801, 7, "<u4"),
    "uint16.npy": lambda ids: npy(ids.astype("<u2")),
    "rows.npy": lambda ids: npy(ids.astype(">i8").reshape(-1, 100)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_its_ids_in_order(name):
    data = load_data("tokens", path=saved(name, FORMATS[name](IDS)), test_fraction=0.2, val_fraction=0.25)
    assert list(map(ids_of, data.splits.values())) == [list(part) for part in np.split(IDS, [2400, 3200])]
    assert data.describe() == "4,000 tokens (2,400 train, 800 validation, 800 test), a vocabulary of 50,257"


def test_a_glob_joins_its_files_by_name_and_the_validation_split_may_have_its_own(monkeypatch):
    for number, part in reversed(list(enumerate(np.split(IDS, [7, 1500, 3000])))):
        saved(f"fine[web]/{'val' if number == 3 else 'train'}_{number}.bin", shard(part))
    data = load_data(
        "tokens", path="fine[web]/train_*.bin", val_path="fine[web]/val_*.bin", vocabulary=50_304
    )
    found = {name: ids_of(split) for name, split in data.splits.items()}
    assert found == {"train": list(IDS[:2700]), "val": list(IDS[3000:]), "test": list(IDS[2700:3000])}
    assert data.outputs == 50_304
    with pytest.raises(InputError, match=r"val_3\.bin: training would see the same ids"):
        load_data("tokens", path="fine[web]/*.bin", val_path="fine[web]/val_3.bin")


BAD_FILES = [
    ("a.bin", lambda: shard(IDS, magic=20240326), "the magic number 20240326"),
    ("a.bin", lambda: shard(IDS, version=7), "and version 7"),
    ("a.bin", lambda: shard(IDS)[:-1000], "cut short: its header promises 4,000 tokens, and it holds 3,500"),
    ("a.bin", lambda: shard(IDS)[:100], "cut short"),
    ("a.bin", lambda: shard(IDS) * 2, "damaged"),
    ("a.bin", lambda: bare(IDS)[:-1], "cut short"),
    ("a.npy", lambda: npy(IDS)[:-8], "cut short"),
    ("a.npy", lambda: npy(IDS)[:20], "cut short"),
    ("a.npy", lambda: npy(IDS / 2), "whole numbers"),
    ("a.npy", lambda: npy(IDS.reshape(40, 100).T), "by columns"),
    ("a.npy", lambda: npy(IDS - 100), "the id -100"),
    ("a.npy", lambda: npy(IDS * 1000), "the limit is 1,048,576"),
    ("a.bin", lambda: IDS.astype("<u4").tobytes(), "32 or 64 bits"),
    ("a.bin", lambda: IDS.astype("<i8").tobytes(), "32 or 64 bits"),
    ("a.bin", lambda: b"PK\x03\x04" + bare(IDS), "expected bare uint16"),
    ("a.bin", lambda: (IDS % 62).astype("u1").tobytes(), "have 8 bits"),
    ("a.bin", lambda: IDS.astype("<f4").tobytes(), "be floats"),
    ("a.bin", lambda: IDS.astype("<f8").tobytes(), "be floats"),
    ("a.bin", lambda: (IDS % 62).astype(">u2").tobytes(), "big-endian"),
    ("a.parquet", lambda: bare(IDS), "expected bare uint16"),
    ("a.bin", lambda: bare([0] * 500), "every id in it is 0"),
    ("a.bin", lambda: bare(IDS[:50]), "of its 50 tokens"),
    ("a.bin", lambda: b"", "empty"),
    *(
        (name, lambda codec=codec: ("Zoë said so.\n" * 500).encode(codec), "use data=text")
        for name, codec in (("a.txt", "utf-8"), ("a.bin", "cp1252"), ("a.bin", "utf-16"))
    ),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(name, content, cause):
    with pytest.raises(InputError, match=f"data.path={name}: .*{cause}"):
        load_data("tokens", path=saved(name, content()))


@pytest.mark.parametrize("vocabulary", [2, 3, 17, 65, 256, 257, 1000, 32_000, GPT2, 2**16])
def test_no_usual_bare_file_is_doubted(vocabulary):
    rng = np.random.default_rng(vocabulary)
    for count in (400, 5000, 50_000):
        for ids in (rng.integers(vocabulary, size=count), (rng.zipf(1.1, count) - 1) % vocabulary):
            assert token_files.located(Path(saved("a.bin", bare(ids)))).length == count


def test_bad_options_are_refused_before_training(refused):
    task = (*TASK, f"data.path={saved('a.bin', bare(IDS))}")
    assert "the id 50256, and data.vocabulary=50000 ends at 49999" in refused(*task, "data.vocabulary=50000")
    assert "no such file" in refused(*task, "data.val_path=val_*.bin")
    saved("b.bin", bare(IDS[::-1]))
    assert "data.val_fraction has no effect" in refused(*task, "data.val_path=b.bin", "data.val_fraction=0.2")


@pytest.mark.parametrize("ids", [IDS, IDS % 65 + 1, IDS % 20_000 + 0x4E00], ids=["gpt2", "characters", "cjk"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_token_file_is_no_text(name, ids):
    with pytest.raises(InputError, match="Use data=tokens"):
        load_data("text", path=saved(name, FORMATS[name](ids)))


@pytest.mark.parametrize("ids", [IDS + 1, IDS % 65 + 1], ids=["gpt2", "characters"])
def test_bare_ids_are_no_text_under_any_name(ids):
    with pytest.raises(InputError, match="Use data=tokens"):
        load_data("text", path=saved("ids.txt", bare(ids)))


def test_a_large_file_is_neither_loaded_nor_pickled_and_is_read_once(monkeypatch, tmp_path):
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    os.truncate(saved("large.bin", bare(IDS)), 2**27)
    tracemalloc.start()
    [spec] = specs_for("data=tokens", "model=gpt", "data.path=large.bin", "train.batch_size=2")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 and spec.train.eval_examples == 256
    with monkeypatch.context() as patch:
        patch.delattr(token_files, "_scan")
        data = load_data("tokens", path="large.bin")
    assert data.fingerprint == spec.data.fingerprint and len(pickle.dumps(data)) < 2000
    with Path("large.bin").open("r+b") as file:
        file.seek(2**26)
        file.write(bare([60_000]))
    assert load_data("tokens", path="large.bin").outputs == 60_001


def test_a_worker_refuses_a_file_that_differs_from_the_commands():
    data = load_data("tokens", path=saved("a.bin", bare(IDS)))
    saved("a.bin", bare(IDS[::-1]))
    tokens._mapped.cache_clear()
    tokens._check_unchanged.cache_clear()
    with pytest.raises(InputError, match="has changed"):
        ids_of(data.train)


def test_the_memory_estimate_counts_the_logits(refused, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 2**30)
    task = (*TASK, f"data.path={saved('a.bin', bare(IDS % 100))}", "data.context=32", "train.batch_size=64")
    assert specs_for(*task)
    assert "train.accumulate" in refused(*task, f"data.vocabulary={GPT2}")


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["true", "false"])
def test_the_saved_model_gives_the_reported_loss_with_gpt2s_vocabulary(cli, kernels):
    cli(
        *TASK,
        f"data.path={saved('a.bin', shard(IDS))}",
        f"train.compile={kernels}",
        "train.test_examples=all",
        "out=run",
    )
    net = PlainGPT(GPT2, 6)
    net.load_state_dict(weights("run"))
    loss = loss_on(net, torch.tensor(IDS[3600:]).unfold(0, 7, 6)).item()
    assert summary("run")["test_loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.slow
def test_a_run_resumes_in_a_moved_project_and_not_on_other_ids(cli, interrupted, monkeypatch):
    for number, part in enumerate(np.split(IDS % 50, 4)):
        saved(f"project/{'val' if number == 3 else 'train'}_{number}.bin", bare(part))
    task = (
        "-m",
        *TASK,
        "data.path=train_*.bin",
        "data.val_path=val_3.bin",
        "seed=0,1",
        "train.checkpoint_every=1",
    )
    with monkeypatch.context() as patch:
        patch.chdir("project")
        cli(*task, "out=../straight")
        interrupted(*task, "out=run")
    shutil.move("project", "moved")
    saved("moved/train_4.bin", bare(IDS % 49))
    assert "has changed" in cli("resume", "moved/run", status=2).err
    Path("moved/train_4.bin").unlink()
    cli("resume", "moved/run")
    assert_same_results("straight", "moved/run")


@pytest.mark.slow
def test_a_module_of_the_users_trains_in_workers_and_on_dask(cli, all_workers):
    write(
        "my_bigram.py",
        "from torch import nn\ndef net(vocabulary_size): return nn.Embedding(*[vocabulary_size] * 2)",
    )
    task = (
        "-m",
        *(word for word in TASK if "model" not in word),
        "model=my_bigram.net",
        "optimizer=adam,sgd",
    )
    task += (f"data.path={saved('a.bin', bare(IDS % 50))}",)
    cli(*task, "out=local")
    cli(*task, "cluster.workers=1", "out=dask")
    assert_same_results("local", "dask")
