"""`adamw_for` gives some tensors to AdamW, and leaves the rule as it is on the others."""

from pathlib import Path

import pytest
import torch

import optrun
from optrun import optim
from optrun._updates import kernels, pieces
from tests.support.configs import specs_for
from tests.support.folders import weights
from tests.support.optimizers import create, make_params, take_steps
from tests.support.plain_gpt import PlainGPT, loss_on
from tests.support.tasks import CORE, TINY, TINY_GPT, as_overrides
from tests.support.trainers import capture_by_tracing, finish, run_trace, trainer_for

SHAPES = {"table": (5, 4), "other_table": (5, 4), "matrix": (4, 4), "bias": (4,)}


def steps_of_torchs_adamw(lr, ratio, decay, betas, eps=1e-8):
    params = list(make_params(shapes=SHAPES).values())
    adamw = torch.optim.AdamW(params, lr * ratio, betas, eps, decay / ratio)
    adamw.averaged = torch.no_grad
    return take_steps(adamw, range(12))[:2]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CORE if name != "prodigy"])  # test_prodigy.py has that
def test_named_tensors_equal_torchs_adamw_and_the_others_the_rule(name):
    def result(**options):
        optimizer = create(name, make_params(shapes=SHAPES), lr=0.02, weight_decay=0.3, **options)
        return take_steps(optimizer, range(12)), optimizer.get_config()

    mixed, config = result(adamw_for=["table"], adamw_lr_ratio=0.25, adamw_eps=0.01)
    betas = (config.get("beta1", 0.9), config.get("beta2", 0.999))
    torch.testing.assert_close(mixed[:2], steps_of_torchs_adamw(0.02, 0.25, 0.3, betas, 0.01))
    torch.testing.assert_close(mixed[2:], result(adamw_lr_ratio=0.25, adamw_eps=0.01)[0][2:])


@pytest.mark.parametrize("name", ["lamb", "schedule_free", "soap"])
def test_large_tensors_are_the_same_in_blocks_and_fused(monkeypatch, name):
    def result(**options):
        optimizer = create(name, make_params(shapes=SHAPES), adamw_for=["table"], weight_decay=0.1, **options)
        return take_steps(optimizer, range(5))[:2]

    expected = result()
    monkeypatch.setattr(kernels, "load", run_trace)
    monkeypatch.setattr(pieces, "_built", {})
    monkeypatch.setattr(pieces, "SMALL", 16)
    monkeypatch.setattr(pieces, "BLOCK", 16)
    torch.testing.assert_close([result(), result(fused=True)], [expected, expected])


@optrun.rule
def own_names(p, adamw_lr_ratio=7.0, weight_decay=0.3, beta1=0.5, beta2=None):
    return p.grad * adamw_lr_ratio


def test_a_rules_own_option_of_a_shared_name_stays_its_own():
    result = take_steps(create(own_names, make_params(shapes=SHAPES), lr=0.02, adamw_for="table"), range(12))
    torch.testing.assert_close(result[:2], steps_of_torchs_adamw(0.02, 1, 0.3, (0.5, 0.999)))


def test_muon_gives_embeddings_and_the_head_to_adamw_in_a_stack_and_in_the_library():
    task = (*TINY_GPT, "model.tie_embeddings=false", "train.precision=float64", "optimizer=muon")
    trainer = trainer_for(*task, "optimizer.adamw_lr_ratio=0.1,0.5", "optimizer.beta2=0.9")
    for trial, actual in finish(trainer).items():
        net = PlainGPT(27, 6, tie_embeddings=False).double()
        net.load_state_dict(trainer.objective.initial_weights(0))
        optimizer = optim.create("muon", net, adamw_lr_ratio=(0.1, 0.5)[trial], beta2=0.9)
        for windows in trainer.objective.draw(0, 0, 20):
            optimizer.zero_grad()
            loss_on(net, torch.from_numpy(windows).view(4, 7)).backward()
            optimizer.step()
        torch.testing.assert_close(actual, dict(net.state_dict()), rtol=1e-7, atol=1e-7)
        with_adamw = {name for name, param in net.named_parameters() if "v" in optimizer.state[param]}
        matrices = {name for name in with_adamw if ".ln_" not in name}
        assert matrices == {"transformer.wte.weight", "transformer.wpe.weight", "lm_head.weight"}


def test_a_state_dict_from_before_the_option_keeps_muon_on_embeddings():
    net = PlainGPT(27, 6)
    saved = optim.Muon(net, adamw_for=[]).state_dict()
    del saved["param_groups"][0]["adamw_for"]
    optimizer = optim.Muon(net)
    assert optimizer.get_config()["adamw_for"]
    optimizer.load_state_dict(saved)
    assert not optimizer.get_config()["adamw_for"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sgd", "soap", "schedule_free", "sgld", "prodigy"])
def test_a_graphed_stack_equals_its_trials_alone(monkeypatch, name):
    capture_by_tracing(monkeypatch)
    options = {"adamw_for": "[role:output]", "weight_decay": 0.1} | (
        {"max_dimension": 6} if name == "soap" else {}
    )
    task = (
        *TINY,
        "model.activation=tanh",
        "train.precision=float64",
        f"optimizer={name}",
        *as_overrides(options),
    )
    graphed = trainer_for(*task, "optimizer.adamw_lr_ratio=0.1,0.01", graphed=True)
    alone = trainer_for(*task, "optimizer.adamw_lr_ratio=0.01")
    torch.testing.assert_close(finish(graphed)[1], finish(alone)[0], rtol=1e-7, atol=1e-7)
    assert graphed.runner.call and not graphed.runner.note


def test_a_rule_of_the_users_is_limited_to_matrices(cli, no_figures):
    Path("my_opt.py").write_text(
        "import optrun\n@optrun.rule\ndef rows(p):\n    return p.grad / p.grad.norm(dim=2, keepdim=True)\n"
    )
    task = (*TINY_GPT, "optimizer=my_opt.rows", "optimizer.adamw_for=[role:gain,role:embedding]")
    assert "trained together" in cli("-m", *task, "optimizer.lr=0.01,0.02", "out=run").out
    assert not (weights("run/0")["transformer.ln_f.weight"] == 1).any()


def test_a_pattern_that_matches_nothing_is_refused(refused):
    assert "matches none of" in refused(*TINY, "optimizer.adamw_for=[role:embedding]")
    assert "and 3 more" in refused(*TINY_GPT, "optimizer.adamw_for=[role:gain,wtee]")


def test_a_list_may_hold_a_role_that_the_model_lacks():
    sweep = ("model.tie_embeddings=true,false", "optimizer.adamw_for=[role:embedding,role:unembedding]")
    assert len(specs_for(*TINY_GPT, *sweep)) == 2
