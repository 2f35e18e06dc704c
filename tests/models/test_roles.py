"""Each tensor's role, and the patterns that pick tensors by it."""

import copy
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

from optrun import optim
from optrun._models.infer_roles import banks_of, roles_of
from tests.support.configs import specs_for
from tests.support.folders import assert_same_results
from tests.support.tasks import TASK, TINY


class MyRMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))


def language_model(is_tied):
    parts = {"tokens": nn.Embedding(9, 4), "places": nn.Embedding(5, 4), "mix": nn.Linear(4, 4, bias=False)}
    net = nn.ModuleDict(parts | {"norm": MyRMSNorm(), "head": nn.Linear(4, 9, bias=False)})
    if is_tied:
        net.head.weight = net.tokens.weight
    return net


def with_a_bare_tensor():
    net = nn.Sequential(nn.Linear(3, 3, bias=False))
    net.table = nn.Parameter(torch.ones(3, 3))
    return net


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (nn.Linear(3, 2), "output bias"),
        (nn.Sequential(*(nn.Linear(3, 3, bias=False) for _ in range(4))), "input hidden hidden output"),
        (
            nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.LayerNorm([2, 3]), nn.Linear(3, 2)),
            "input bias gain bias gain bias output bias",
        ),
        (language_model(is_tied=True), "embedding embedding hidden gain"),
        (language_model(is_tied=False), "embedding embedding hidden gain unembedding"),
        (nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2, bias=False)), "embedding output"),
        (
            nn.Sequential(nn.GRU(3, 4), nn.Linear(4, 4), nn.Linear(4, 2)),
            "hidden hidden bias bias hidden bias output bias",
        ),
        (
            nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), nn.Linear(3, 2)),
            "bias input input output bias",
        ),
        (
            nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
            "input bias gain bias output bias",
        ),
        (with_a_bare_tensor(), "hidden output"),
    ],
)
def test_roles_are_inferred(net, expected):
    assert list(roles_of(net).values()) == expected.split()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("linear", "output bias"),
        ("mlp", "input bias hidden bias output bias"),
        ("cnn", "input bias " + "hidden bias " * 2 + "output bias"),
    ],
)
def test_roles_of_the_built_in_models(model, expected):
    [spec] = specs_for(*TASK, f"model={model}")
    assert list(spec.problem.size.roles.values()) == expected.split()


def test_in_a_run_the_order_of_calls_decides():
    Path("my_net.py").write_text(
        "from torch import nn\nclass Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.head, self.stem = nn.Linear(6, 6, False), nn.Linear(6, 6, False)\n"
        "    def forward(self, x):\n        return self.head(self.stem(x))\n"
    )
    [spec] = specs_for(*TASK, "model=my_net.Net")
    assert spec.problem.size.roles == {"head.weight": "output", "stem.weight": "input"}


@pytest.mark.parametrize("optimizer", ["lamb", "optrun.optim.LAMB"])
def test_a_role_pattern_equals_the_names_of_its_tensors(cli, no_figures, optimizer):
    for name, (bias, first, last) in {
        "roles": ("role:bias", "role:input", "role:output"),
        "names": ("bias", "0.w", "2.w"),
    }.items():
        cli(
            *(*TINY, f"optimizer={optimizer}", "++optimizer.weight_decay=0.5", f"out={name}"),
            f"++optimizer.exclude_from_weight_decay=[{bias}]",
            f"++optimizer.exclude_from_layer_adaptation=[{first}]",
            f"++optimizer.lr_multipliers=[[{last},0.5]]",
            f"++optimizer.weight_decay_multipliers=[[{first},2]]",
        )
    assert_same_results("roles", "names")


def test_a_role_that_is_misspelt_or_absent_is_refused(refused):
    assert "Did you mean hidden?" in refused("optimizer.exclude_from_weight_decay=[role:hiden]")
    assert "none of role:input, role:bias, role:output" in refused(
        *TINY, "optimizer.lr_multipliers=[[role:gain,2]]"
    )


def moves(optimizer):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    before = [param.detach().clone() for param in params]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer.step()
    return [round((old - new).mean().item(), 4) for old, new in zip(before, params, strict=True)]


MULTIPLIERS = {"role:input": 2, "role:bias": 3, "1.weight": 4}


def test_the_library_infers_roles_from_a_module_and_keeps_them():
    net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2))
    first = optim.SGD(net, lr=1, lr_multipliers=MULTIPLIERS)
    second = optim.create("sgd", net.parameters())
    second.load_state_dict(first.state_dict())
    assert moves(first) == moves(second) == moves(copy.deepcopy(first)) == [2, 3, 4, 3]


def test_a_state_dict_without_roles_leaves_the_modules():
    net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2))
    optimizer = optim.SGD(net)
    optimizer.load_state_dict(
        optim.SGD(net.named_parameters(), lr=1, lr_multipliers=MULTIPLIERS).state_dict()
    )
    assert moves(optimizer) == [2, 3, 4, 3]


def test_a_group_may_set_its_role_and_a_bare_tensor_has_none():
    groups = [{"params": [torch.zeros(2)], "role": "hidden"}, {"params": [torch.zeros(2, 2)]}]
    assert moves(optim.SGD(groups, lr=1, lr_multipliers={"role:hidden": 2})) == [2, 1]
    with pytest.raises(ValueError, match=r"role=hiden.*Did you mean hidden"):
        optim.SGD([{"params": [torch.zeros(2)], "role": "hiden"}])


class Block(nn.Module):
    """Its last matrix has as many rows as the table of positions. `head` makes the scores."""

    def __init__(self, head, **bare):
        super().__init__()
        self.tokens, self.places = nn.Embedding(9, 4), nn.Embedding(4, 4)
        self.up, self.down = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.scores = head
        for name, shape in bare.items():
            self.register_parameter(name, nn.Parameter(torch.ones(shape)))

    def forward(self, ids):
        x = self.tokens(ids) + self.places.weight
        return self.scores(self, x + self.down(self.up(x)))


IDS = torch.arange(8).view(2, 4)
BLOCK = {"tokens.weight": "embedding", "places.weight": "embedding"} | dict.fromkeys(
    ("up.weight", "down.weight"), "hidden"
)


@pytest.mark.parametrize(
    "head",
    [
        lambda net, x: x @ net.tokens.weight.T,
        lambda net, x: functional.linear(x, weight=net.tokens.weight) / 2,
        lambda net, x: torch.einsum("btd,vd->btv", x, net.tokens.weight.type_as(x)).tanh(),
        lambda net, x: (functional.normalize(net.tokens.weight) @ x.mT).mT,
    ],
)
def test_a_head_that_is_a_product_with_the_table_leaves_the_last_layer_hidden(head):
    net = Block(head)
    assert roles_of(net, lambda: net(IDS)) == roles_of(net) == BLOCK


@pytest.mark.parametrize(
    ("shape", "head", "role"),
    [
        ((9, 4), lambda net, x: functional.linear(x, net.w), "unembedding"),
        ((4, 9), lambda net, x: x @ net.w, "unembedding"),
        ((4, 2), lambda net, x: x @ net.w, "output"),
        ((9, 4), lambda net, x: x @ net.w.T @ net.w @ net.tokens.weight.T, "hidden"),
        ((1, 1), lambda net, x: x @ net.tokens.weight.T * net.w, "hidden"),
        ((1, 4, 4), lambda net, x: (x + net.w) @ net.tokens.weight.T, "embedding"),
    ],
)
def test_a_bare_matrix_has_the_role_of_its_use(shape, head, role):
    net = Block(head, w=shape)
    assert roles_of(net, lambda: net(IDS)) == BLOCK | {"w": role}


def test_without_a_forward_pass_a_bare_head_is_known_by_its_name():
    net = Block(None, lm_head=(4, 9), mix=(9, 4))
    assert roles_of(net) == BLOCK | {"lm_head": "unembedding", "mix": "hidden"}


def test_a_bare_table_is_known_by_its_lookup():
    net = nn.ParameterDict({name: torch.ones(9, 4) for name in ("out", "table")})
    roles = roles_of(net, lambda: net["table"][IDS] @ net["out"].T)
    assert roles == {"table": "embedding", "out": "unembedding"}


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (lambda: nn.LazyLinear(4, bias=False), "input"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4, bias=False)), "input input"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4, bias=False)), "input"),
        (lambda: prune.identity(nn.Linear(4, 4, bias=False), "weight"), "input"),
        (lambda: nn.Conv1d(3, 3, 1, bias=False), "input"),
        (lambda: nn.TransformerEncoderLayer(4, 1, 4, bias=False), "hidden " * 4 + "gain gain"),
    ],
)
def test_a_forward_pass_sees_through_the_ways_to_hold_a_weight(first, expected):
    net, calls = nn.Sequential(first(), nn.Linear(4, 2)), []
    roles = roles_of(net, lambda: calls.append(net(torch.ones(2, 3, 4))))
    assert list(roles.values()) == [*expected.split(), "output", "bias"] and len(calls) == 1


def test_an_error_of_the_forward_pass_is_passed_on():
    net = nn.Linear(3, 2)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        roles_of(net, lambda: net(torch.ones(1, 5)))


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("family", ["llama", "gemma", "gpt2", "mixtral"])
def test_roles_and_banks_of_hugging_faces_models(family, is_tied):
    import transformers

    sizes = {"vocab_size": 12, "hidden_size": 8, "max_position_embeddings": 8, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 4, "intermediate_size": 12}
    config = transformers.AutoConfig.for_model(family, tie_word_embeddings=is_tied, **sizes)
    net = transformers.AutoModelForCausalLM.from_config(config)

    def expected(name):
        kinds = {"bias": "bias", "norm|ln_": "gain", "embed|wte|wpe": "embedding", "lm_head": "unembedding"}
        return next((role for pattern, role in kinds.items() if re.search(pattern, name)), "hidden")

    roles = {name: expected(name) for name, _ in net.named_parameters()}
    assert ("unembedding" in roles.values()) != is_tied
    assert roles_of(net, lambda: net(IDS)) == roles_of(net) == roles
    assert banks_of(net) == {name for name in roles if ".experts." in name}
    assert len(banks_of(net)) == (4 if family == "mixtral" else 0)

    body, table = net.base_model, net.get_input_embeddings().weight
    roles = {name: expected(name) for name, _ in body.named_parameters()}
    assert roles_of(body, lambda: body(IDS).last_hidden_state @ table.T) == roles_of(body) == roles
