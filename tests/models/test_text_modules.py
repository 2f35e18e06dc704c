"""The user's own module on text."""

import shutil
from itertools import product
from pathlib import Path

import pytest
import torch

from tests.support.configs import specs_for
from tests.support.folders import assert_same_results, column, summary, weights
from tests.support.paths import SUPPORT
from tests.support.plans import stacks_in
from tests.support.tasks import SMALL_TEXT, TASK

MODULES = """
import torch
from torch import nn


def bigram(vocabulary_size, spare=0, sparse=False):
    table = nn.Embedding(vocabulary_size, 8, sparse=sparse)
    return nn.Sequential(table, nn.Linear(8, vocabulary_size + spare))


def other_name(vocab_size):
    return bigram(vocab_size)


class Encoder(nn.Module):
    def __init__(self, vocabulary_size, context, causal=True, zero=False):
        super().__init__()
        self.table, self.head = nn.Embedding(vocabulary_size, 8), nn.Linear(8, vocabulary_size)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        if zero:
            nn.init.zeros_(self.head.weight)
        self.register_buffer("mask", torch.ones(context, context, dtype=torch.bool).triu(1) & causal)

    def forward(self, tokens):
        return self.head(self.layer(self.table(tokens), self.mask))


class Recurrent(nn.Module):
    def __init__(self, vocabulary_size, batch_first=True, sparse=False):
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, 8, sparse=sparse)
        self.layer = nn.GRU(8, vocabulary_size, batch_first=batch_first)

    def forward(self, tokens):
        return self.layer(self.table(tokens))[0]


class Reading(nn.Embedding):
    def __init__(self, vocabulary_size, reader, read, only_in=None):
        super().__init__(vocabulary_size, vocabulary_size)
        self.reader, self.read, self.only_in = reader, read, only_in

    def forward(self, tokens):
        if self.only_in in (None, "training" if self.training else "evaluation"):
            tokens[:, self.reader] = tokens[:, self.read]
        return super().forward(tokens)


class Restless(nn.Module):
    def __init__(self, vocabulary_size):
        super().__init__()
        self.table, self.calls = nn.Embedding(vocabulary_size, vocabulary_size), 0
        self.layers = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(vocabulary_size))

    def forward(self, tokens):
        self.calls += 1
        return self.layers(self.table(tokens).mT).mT * self.calls


class Routed(nn.Module):
    def __init__(self, vocabulary_size):
        super().__init__()
        self.table, self.dropout = nn.Embedding(vocabulary_size, vocabulary_size), nn.Dropout()

    def forward(self, tokens):
        scores = self.table(tokens)
        for expert in range(2):
            scores[tokens % 2 == expert] = self.dropout(scores[tokens % 2 == expert])
        return scores


class Giving(nn.Module):
    def __init__(self, vocabulary_size, form):
        super().__init__()
        self.table, self.form = nn.Embedding(vocabulary_size, vocabulary_size), form

    def forward(self, tokens):
        scores = self.table(tokens)
        tokens.zero_()
        return {"last": scores[:, -1], "turned": scores.mT, "pair": (scores, None)}.get(self.form, scores)
"""


@pytest.fixture(autouse=True)
def modules(empty_folder, no_figures):
    Path("my_models.py").write_text(MODULES)
    shutil.copy(SUPPORT / "plain_gpt.py", "my_gpt.py")


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ["my_gpt.PlainGPT", "my_models.bigram", "my_models.Encoder"])
def test_a_stack_equals_its_trials_alone_and_resumes(cli, interrupted, model):
    task = (*SMALL_TEXT, f"model={model}", "optimizer=momentum", "train.checkpoint_every=3")
    result = cli("-m", *task, "seed=0,1", "out=run")
    assert len(stacks_in("run")) == 1 and "later tokens" not in result.out and not result.err
    cli(*task, "seed=1", "out=alone")
    for name in ("train_loss", "val_loss"):
        assert column("run/1/metrics.csv", name) == pytest.approx(column("alone/metrics.csv", name), abs=1e-4)
    interrupted("-m", *task, "seed=0,1", "out=resumed")
    cli("resume", "resumed")
    assert_same_results("run", "resumed")


@pytest.mark.slow
def test_a_module_trains_as_the_built_in_model_does(cli):
    task = (*SMALL_TEXT, "train.precision=float64")
    cli(*task, "model=gpt", "model.width=8", "optimizer.lr=0", "out=start")
    cli(*task, "model=gpt", "model.width=8", "out=built_in")
    Path("my_start.py").write_text(
        "import my_gpt, torch\n"
        "def loaded(vocabulary_size, context):\n"
        "    net = my_gpt.PlainGPT(vocabulary_size, context)\n"
        "    net.load_state_dict(torch.load('start/model.pt'))\n"
        "    return net\n"
    )
    cli(*task, "model=my_start.loaded", "out=own")
    torch.testing.assert_close(weights("own"), weights("built_in"), rtol=1e-8, atol=1e-8)
    assert summary("own")["test_loss"] == pytest.approx(summary("built_in")["test_loss"], rel=1e-8)


@pytest.mark.parametrize("zero", ["false", "true"])
def test_a_module_that_sees_later_tokens_is_refused(refused, zero):
    leaking = ("model=my_models.Encoder", "+model.causal=false", f"+model.zero={zero}")
    assert "sees later tokens" in refused(*SMALL_TEXT, *leaking)


@pytest.mark.slow
def test_a_leak_between_any_two_places_is_refused_and_none_other(refused):
    for reader, read in product(range(6), repeat=2):
        task = (*SMALL_TEXT, "model=my_models.Reading", f"+model.reader={reader}", f"+model.read={read}")
        if read > reader:
            assert "sees later tokens" in refused(*task)
        else:
            assert specs_for(*task)


@pytest.mark.parametrize("mode", ["training", "evaluation"])
def test_a_leak_in_one_mode_alone_is_refused(refused, mode):
    task = (*SMALL_TEXT, "model=my_models.Reading", "+model.reader=0", "+model.read=1")
    assert "sees later tokens" in refused(*task, f"+model.only_in={mode}")


def test_dropout_batch_statistics_and_a_counter_are_no_leak():
    assert specs_for(*SMALL_TEXT, "model=my_models.Restless,my_models.Routed")


def test_a_module_that_runs_along_the_batch_is_refused(refused):
    task = (*SMALL_TEXT, "model=my_models.Recurrent")
    assert "batch_first=True" in refused(*task, "+model.batch_first=false")
    assert specs_for(*task)


def test_changing_its_input_does_not_change_the_targets(cli):
    Path("my_models.py").write_text(MODULES.replace("self.table(tokens)\n", "self.table(tokens.clone())\n"))
    cli(*SMALL_TEXT, "model=my_models.Giving", "+model.form=plain", "optimizer.lr=1", "out=run")
    assert summary("run")["val_loss"] > 2  # it would be near 0 if every target were the first token


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((*SMALL_TEXT, "model=torch.nn.Linear"), "no in_features. On text, have it name vocabulary_size"),
        ((*SMALL_TEXT, "model=my_models.other_name"), "add +model.vocab_size=VALUE"),
        ((*SMALL_TEXT, "model=my_models.other_name", "+model.vocab_size=26"), "too small for 27 tokens"),
        ((*TASK, "model=my_models.bigram"), "no vocabulary_size. Choose data=language"),
        (
            (*SMALL_TEXT, "model=my_models.bigram", "+model.spare=-1"),
            "[4, 6, 27], and it gives the shape [4, 6, 26]",
        ),
        ((*SMALL_TEXT, "model=my_models.Giving", "+model.form=last"), "it gives the shape [4, 27]"),
        ((*SMALL_TEXT, "model=my_models.Giving", "+model.form=turned"), "it gives the shape [4, 27, 6]"),
        ((*SMALL_TEXT, "model=my_models.Giving", "+model.form=pair"), "it gives a tuple"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(refused, overrides, expected):
    assert expected in refused(*overrides)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Recurrent", "bigram"])
def test_a_sparse_table_trains_as_a_dense_one(cli, model):
    task = (*SMALL_TEXT, f"model=my_models.{model}", "optimizer.clip_norm=1")
    cli("-m", *task, "+model.sparse=false,true", "seed=0,1", "out=run")
    torch.testing.assert_close(weights("run/1"), weights("run/3"))
