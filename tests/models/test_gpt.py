"""The transformer, and the windows of text that it trains on."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from optrun._engine.trainer import make_runner
from optrun._models.infer_roles import roles_of
from tests.support.agreement import assert_graphed_equals_eager
from tests.support.configs import specs_for
from tests.support.datasets import data_of
from tests.support.folders import assert_same_results, column, rows, summary, weights
from tests.support.kernel_cases import BLOCKS
from tests.support.paths import ROOT
from tests.support.plain_gpt import PlainGPT, loss_on
from tests.support.plans import first_spec_in, stacks_in
from tests.support.tasks import SMALL_TEXT, TINY_GPT, as_overrides
from tests.support.trainers import finish, trainer_for

pytestmark = pytest.mark.usefixtures("no_figures")
VARIANTS = [
    {},
    {"tie_embeddings": False, "qk_norm": True, "layers": 3, "heads": 1},
    {"norm": "rms", "positions": "rope", "mlp": "swiglu", "tie_embeddings": False},
]


@pytest.mark.slow
@pytest.mark.parametrize("options", VARIANTS[1:] + BLOCKS, ids=str)
def test_a_stacked_trial_equals_a_module_trained_by_torch(options):
    sweep = ("optimizer.lr=0.01,0.003", "seed=0,1", "optimizer.clip_norm=0.5", "train.precision=float64")
    trainer = trainer_for(*TINY_GPT, *as_overrides(options, "model"), "model.init_std=0.3", *sweep)
    for trial, actual in finish(trainer).items():
        spec = trainer.specs[trial]
        net = PlainGPT(spec.problem.outputs, 6, **options).double()
        assert spec.problem.size.roles == roles_of(net)
        net.load_state_dict(trainer.objective.state_dict(trainer.objective.initial_weights(spec.seed)))
        optimizer = torch.optim.AdamW(net.parameters(), spec.optimizer.lr)
        for windows in trainer.objective.draw(spec.seed, 0, 20):
            optimizer.zero_grad()
            loss_on(net, torch.from_numpy(windows).view(4, 7)).backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            optimizer.step()
        torch.testing.assert_close(actual, dict(net.state_dict()), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_no_position_sees_a_later_token_or_another_window(options):
    trainer = trainer_for(*TINY_GPT, *as_overrides(options, "model"), "seed=0,1")
    model, start = trainer.objective.model, trainer.runner.setup.initial_weights()
    tokens = torch.arange(12).view(1, 2, 6)
    for place in range(6):
        changed = tokens.clone()
        changed[0, 0, place] = 20
        differs = (model.predict(start, tokens) != model.predict(start, changed)).any(1)
        assert differs.tolist() == [[place <= index < 6 for index in range(12)]] * 2


def test_training_windows_cover_their_split_and_never_leave_it():
    alphabet = [chr(0x100 + index) for index in range(100)]  # so a token is its place in the text
    Path("input.txt").write_text("".join(alphabet), encoding="utf-8")
    objective = trainer_for("model=gpt", "data=text", "data.path=input.txt", "data.context=5").objective
    windows = objective.draw(0, 0, 30).reshape(-1, 6)
    assert (np.diff(windows) == 1).all() and set(windows.flat) == set(range(81))
    assert (objective.draw(0, 7, 9) == objective.draw(0, 0, 30)[7:9]).all()
    assert (objective.draw(1, 0, 1) != objective.draw(0, 0, 1)).any()


@pytest.mark.parametrize("limit", [None, 9])
def test_the_saved_model_gives_the_reported_scores(cli, limit):
    cli(*TINY_GPT, f"train.eval_examples={limit or 'all'}", "out=run")
    vocabulary = json.loads(Path("run/encoding.json").read_text())["vocabulary"]
    net = PlainGPT(len(vocabulary), 6)
    net.load_state_dict(weights("run"))
    for name, split in data_of(first_spec_in("run")).splits.items():
        windows = torch.tensor([*split.x, split.y[-1]], dtype=torch.int64).unfold(0, 7, 6)
        if limit:
            windows = windows[[index * len(windows) // limit for index in range(limit)]]
        assert summary("run")[f"{name}_loss"] == pytest.approx(loss_on(net, windows).item(), rel=1e-5)
    accuracy = (net(windows[:, :-1]).argmax(2) == windows[:, 1:]).double().mean().item()
    assert summary("run")["test_accuracy"] == pytest.approx(accuracy)


def test_nanogpts_recipe_has_its_rates_its_size_and_its_first_weights():
    Path("input.txt").write_text("".join(map(chr, range(48, 48 + 65))) * 20)
    trainer = trainer_for("experiment=published_nanogpt", "data.path=input.txt")
    rates = [trainer.schedules[0](step) for step in (0, 100, 1050, 2000)]
    assert rates == pytest.approx([1e-3 / 101, 1e-3, 5.5e-4, 1e-4])
    treatments = make_runner("eager", trainer.runner.setup).stack.treatments
    decayed = [name for name, treatment in treatments.items() if treatment.decay_factor]
    assert decayed == [
        name for name, shape in trainer.specs[0].problem.size.tensors.items() if len(shape) == 2
    ]
    start = trainer.objective.initial_weights(0)
    assert sum(tensor.numel() for tensor in start.values()) == 804_096
    for name, tensor in start.items():
        spread = 0.02 / math.sqrt(8) if "c_proj" in name else 0.02
        assert (tensor == 1).all() if ".ln_" in name else tensor.std() == pytest.approx(spread, rel=0.05)


@pytest.mark.slow
def test_a_sweep_is_one_stack_ranked_by_loss(cli):
    result = cli("-m", *TINY_GPT, "optimizer.lr=0.01,0.03", "seed=0,1", "out=run")
    assert len(stacks_in("run")) == 1 and "Ranked by val_loss" in result.out
    cli(*TINY_GPT, "optimizer.lr=0.03", "seed=1", "out=alone")
    assert column("alone/metrics.csv", "train_loss") == pytest.approx(
        column("run/3/metrics.csv", "train_loss"), abs=1e-4
    )
    assert "Ranked by val_accuracy" in cli("-m", *TINY_GPT, "seed=0,1", "rank_by=val_accuracy").out


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64", "bfloat16", "float16"])
@pytest.mark.parametrize("model", ["gpt", "llama"])
def test_each_precision_learns_and_resumes_to_the_same_bytes(cli, interrupted, precision, model):
    task = (
        "-m",
        *TINY_GPT,
        f"model={model}",
        f"train.precision={precision}",
        "seed=0,1",
        "train.checkpoint_every=3",
    )
    cli(*task, "out=straight")
    interrupted(*task, "out=resumed")
    cli("resume", "resumed")
    assert_same_results("straight", "resumed")
    assert weights("straight/0")["lm_head.weight"].dtype == getattr(torch, precision)
    assert summary("straight/0")["val_loss"] < 0.95 * column("straight/0/metrics.csv", "train_loss")[0]


@pytest.mark.slow
def test_a_nan_in_one_trial_changes_no_other():
    def final_weights(rate):
        return finish(
            trainer_for(*TINY_GPT, "optimizer=sgd", f"optimizer.lr=0.1,{rate},0.2", "train.eval_every=20")
        )

    calm, wild = final_weights(0.3), final_weights(1e38)
    assert wild[1] is None
    torch.testing.assert_close([wild[0], wild[2]], [calm[0], calm[2]], rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("sweep", ["seed=0", "seed=0,1", "optimizer.lr=0.01,0.02"])
@pytest.mark.parametrize("model", ["model=gpt", "model=llama model.base_width=4"])
def test_the_graphed_step_equals_eager(monkeypatch, sweep, model):
    options = (*model.split(), "model.layers=1", "model.qk_norm=true")
    assert_graphed_equals_eager(monkeypatch, *options, sweep, task=TINY_GPT)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["seed=0", "train.compile=false model.base_width=4 model.output_scale=3"])
def test_llama_gives_the_logits_of_hugging_faces(options):
    """The function that loads it is the one in the docs."""
    page, namespace = (ROOT / "docs" / "language.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(# my_llama.py.*?)```", page, re.DOTALL)[1], namespace)
    task = (
        *SMALL_TEXT,
        "model=llama",
        "model.width=24",
        "model.heads=2",
        "data.context=40",
        "model.init_std=0.3",
    )
    trainer = trainer_for(*task, *options.split())
    [saved], tokens = (
        finish(trainer).values(),
        torch.randint(20, (3, 40), generator=torch.Generator().manual_seed(0)),
    )
    model = trainer.objective.model
    ours = model.predict({name: x[None].float() for name, x in model.weights_in(saved).items()}, tokens[None])
    theirs = namespace["as_hugging_face"](saved, heads=2)(tokens).logits
    assert theirs.std() > 0.5
    torch.testing.assert_close(ours[0].T, theirs.flatten(0, 1), rtol=0, atol=1e-4)


@pytest.mark.parametrize("norm", ["layer", "rms"])
@pytest.mark.parametrize("kernels", ["true", "false"])
def test_activations_whose_squares_overflow_are_a_divergence(cli, norm, kernels):
    cli(
        *TINY_GPT,
        f"model.norm={norm}",
        "model.init_std=1e20",
        f"train.compile={kernels}",
        "out=run",
        status=1,
    )
    assert summary("run")["status"] == "diverged"


def test_a_width_for_each_head_replaces_their_number(cli):
    cli(*TINY_GPT, "model.head_width=2", "out=by_width")
    cli(*TINY_GPT, "model.heads=4", "out=by_number")
    assert_same_results("by_width", "by_number")


def test_the_llama_workload_is_the_language_workload_with_that_model():
    [workload], [by_keys] = specs_for("workload=llama"), specs_for("workload=language", "model=llama")
    assert workload.planned.config == by_keys.planned.config


def test_accumulated_batches_equal_a_larger_one(cli):
    cli(*TINY_GPT, "train.accumulate=3", "out=accumulated")
    cli(*TINY_GPT, "train.batch_size=12", "out=large")
    assert_same_results("accumulated", "large")


def test_an_epoch_has_as_many_tokens_as_the_training_split():
    [spec] = specs_for(*TINY_GPT, "train.epochs=2")
    assert spec.timing.steps == round(2 * 2430 / 24)


def test_a_loss_of_the_users_gets_a_row_for_each_token(cli):
    Path("my_loss.py").write_text("from torch.nn.functional import cross_entropy\n")
    cli("-m", *TINY_GPT, "train.loss=auto,my_loss.cross_entropy", "seed=0,1", "out=run")
    assert summary("run/3")["val_loss"] == pytest.approx(summary("run/1")["val_loss"], rel=1e-4)


@pytest.mark.slow
def test_a_comparison_scores_the_test_loss_and_divergence_as_guessing_by_frequency(cli):
    candidates = ("optimizer=adamw,sgd", "only.sgd.optimizer.lr=1e38", "search.trials=2", "compare.seeds=2")
    cli("compare", *TINY_GPT, *candidates, "out=run")
    [diverged] = [row for row in rows("run/comparison.csv") if row["optimizer"] == "sgd"]
    data = data_of(first_spec_in("run"))
    shares = np.bincount(data.train.y) / len(data.train.y)
    assert float(diverged["mean"]) == pytest.approx(-np.log(shares[data.test.y]).mean(), rel=0.01)


def test_without_a_test_split_its_metrics_are_null_and_nothing_is_compared(cli, refused):
    cli(*TINY_GPT, "data.test_fraction=0", "out=run")
    assert summary("run")["test_loss"] is summary("run")["test_accuracy"] is None
    cli("report", "run")
    assert "no test split" in refused("compare", *TINY_GPT, "data.test_fraction=0", "optimizer=adam,sgd")


def test_a_changed_text_is_not_resumed_and_a_lost_vocabulary_is_restored(cli, interrupted):
    Path("input.txt").write_text("to be or not " * 99)
    task = ("model=gpt", "data=text", "data.path=input.txt", "train.steps=6", "train.checkpoint_every=1")
    interrupted(*task, "train.batch_size=2", "out=run")
    Path("input.txt").write_text("to be or ton " * 99)
    assert "has changed" in cli("resume", "run", status=2).err
    Path("input.txt").write_text("to be or not " * 99)
    Path("run/encoding.json").unlink()
    cli("resume", "run")
    assert json.loads(Path("run/encoding.json").read_text()) == {"vocabulary": list(" benort")}


def test_slow_evaluation_gets_a_note():
    task = ("model=gpt", "data=language", "train.batch_size=16", "train.steps=800")
    assert "train.eval_examples" in specs_for(*task)[0].notes[0]
    assert not specs_for(*task, "train.eval_examples=1000")[0].notes
    assert not specs_for(*task, "train.steps=8000")[0].notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((*TINY_GPT, "model.heads=3"), "multiple of model.heads=3"),
        ((*TINY_GPT, "model.head_width=3"), "multiple of model.head_width=3"),
        (
            (*TINY_GPT, "model.head_width=4", "model.heads=2"),
            "model.heads has no effect with model.head_width",
        ),
        ((*TINY_GPT, "model.base_width=5"), "model.base_width=5: it must be a multiple"),
        ((*TINY_GPT, "model.positions=rope", "model.width=6"), "pairs of features, and a head has 3"),
        ((*TINY_GPT, "model.width=1e6"), "half of this machine's memory"),
        ((*TINY_GPT, "train.batch_size=1e12"), "half of this machine's memory"),
        ((*TINY_GPT, "train.accumulate=1e12"), "half of this machine's memory"),
        ((*TINY_GPT, "model.layers=1001"), "to 1,000"),
        ((*TINY_GPT, "data.context=1e6"), "to 65,536"),
        ((*TINY_GPT, "data.context=400"), "needs 401"),
        (("workload=language", "data.path=input.txt"), "add data=text"),
        (("model=gpt",), "data=language"),
        (("model=gpt", "data=none"), "data=language"),
        (SMALL_TEXT, "Use model=gpt"),
        ((*SMALL_TEXT, "model=surface"), "data=none"),
        (("model=gpt", "data=text"), "data.path is required"),
    ],
)
def test_bad_input_is_refused(refused, overrides, expected):
    assert expected in refused(*overrides)
