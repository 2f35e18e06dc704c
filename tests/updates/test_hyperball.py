"""`optimizer.hyperball`."""

import copy

import heavyball.utils
import pytest
import torch

from optrun import optim
from optrun._base.errors import InputError
from optrun._updates import kernels, pieces
from tests.support.agreement import assert_graphed_equals_eager, assert_stack_equals_library
from tests.support.configs import specs_for
from tests.support.folders import weights
from tests.support.optimizers import create, make_params, take_steps, trajectory
from tests.support.tasks import CORE, TASK, WITH_HYPERBALL
from tests.support.trainers import run_trace

DEEP = (*TASK, "model.hidden=[6,6]")
ON_WEIGHTS = {"hyperball": ["weight"], "weight_decay": 0.1}


def test_adamw_on_a_sphere_equals_torchs_direction_in_the_peers_step():
    class Peer:
        def __init__(self, params):
            [self.w] = params
            self.radius, self.shadow = self.w.detach().norm(), torch.zeros_like(self.w)
            self.adam = torch.optim.Adam([self.shadow], lr=1.0)

        @torch.no_grad()
        def step(self):
            self.shadow.zero_().grad = self.w.grad
            self.adam.step()
            with torch.compiler.set_stance("force_eager"):
                heavyball.utils.hyperball_step_(self.w, -self.shadow, self.radius, 0.05, 0, False, None)

    def ours(params):
        return optim.AdamW([("w", params[0])], lr=0.05, weight_decay=0.5, hyperball=["w"])

    torch.testing.assert_close(trajectory(ours, [(5, 3)]), trajectory(Peer, [(5, 3)]), rtol=1e-7, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_any_rule_moves_by_the_rate_and_keeps_the_norm(name):
    params = make_params()
    w, radius = params["fc.weight"], params["fc.weight"].norm()
    optimizer = create(name, params, lr=1e-3, **ON_WEIGHTS)
    take_steps(optimizer, range(5))
    before = w.clone()
    take_steps(optimizer, [5])
    assert float(w.norm()) == pytest.approx(float(radius), rel=1e-12)
    assert 0 < (w - before).norm() <= 1.001e-3 * radius


def test_the_other_tensors_step_as_without_it():
    plain = take_steps(create("adamw", make_params(), weight_decay=0.1), range(5))
    on_spheres = take_steps(create("adamw", make_params(), **ON_WEIGHTS), range(5))
    assert list(map(torch.equal, plain, on_spheres)) == [False, True, True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adamw", "lamb", "muon", "kl_soap", "kron"])
def test_a_stack_a_graph_and_the_library_agree(monkeypatch, name):
    assert_stack_equals_library(name, ON_WEIGHTS | {"cautious": name == "adamw"})
    if "soap" not in name:
        assert_graphed_equals_eager(monkeypatch, f"optimizer={name}", "optimizer.hyperball=[weight]")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adamw", "lamb"])
def test_blocks_bundles_fused_kernels_and_lazy_rows_keep_the_norm_of_each_whole_tensor(monkeypatch, name):
    def result(block=1000, small=0, sparse=False, **options):
        monkeypatch.setattr(pieces, "BLOCK", block)
        monkeypatch.setattr(pieces, "SMALL", small)
        params = make_params(shapes={"a.weight": (5, 5), "b.weight": (5, 5), "c.other": (5, 5)})
        return take_steps(create(name, params, **ON_WEIGHTS, **options), range(4), sparse)

    monkeypatch.setattr(kernels, "load", run_trace)
    for way in ({"block": 7}, {"small": 100}, {"fused": True}):
        torch.testing.assert_close(result(**way), result())
    if name == "adamw":
        torch.testing.assert_close(result(sparse=True, lazy=True)[:2], result(sparse=True)[:2])


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_HYPERBALL)
def test_a_preset_keeps_the_hidden_norm_and_goes_on_exactly(cli, no_figures, name):
    cli(*DEEP, f"optimizer={name}", "train.keep_at=[7]", "out=whole")
    cli("start_from=whole@7", "out=continued")
    cli(*DEEP, f"optimizer={name}", "optimizer.lr=0", "out=still")
    torch.testing.assert_close(weights("continued"), weights("whole"), rtol=0, atol=0)
    first, last = weights("still")["2.weight"], weights("whole")["2.weight"]
    assert torch.isclose(last.norm(), first.norm()) and not torch.allclose(first, last)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(InputError, match="starts at 0, so it could never move"):
        take_steps(create("adamw", make_params(), hyperball=["zero"]), [0])
    with pytest.raises(InputError, match="no tensor has a role"):
        optim.MuonH(torch.nn.Linear(3, 3).parameters())
    with pytest.raises(InputError, match="muon_h, with hyperball, has no known rule of scaling"):
        specs_for(*DEEP, "optimizer=muon_h", "model.base_width=3")


def test_a_bare_scalar_or_vector_is_no_hidden_matrix():
    params = torch.nn.ParameterDict(make_params(shapes={"temperature": (), "zero": (3,)}))
    on_spheres, plain = (
        take_steps(optim.create(name, copy.deepcopy(params).requires_grad_(False)), range(3))
        for name in ("muon_h", "muon")
    )
    torch.testing.assert_close(on_spheres, plain)


def test_a_model_without_a_hidden_matrix_gets_a_note():
    assert (
        "muon_h is without Hyperball" in specs_for(*TASK, "model.hidden=[6]", "optimizer=muon_h")[0].notes[0]
    )
    assert not specs_for(*DEEP, "optimizer=muon_h")[0].notes


def test_it_stays_off_in_an_optimizer_that_is_made_from_anothers_defaults():
    net = torch.nn.Linear(2, 2)
    assert optim.MuonH(net, **optim.MuonH(net, hyperball=[]).defaults).get_config()["hyperball"] == []


def test_the_formula_of_a_preset_includes_it(cli):
    assert "‖w₀‖" in cli("list", "muon_h").out and "‖w₀‖" not in cli("list", "muon").out
