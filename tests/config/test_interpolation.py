"""${...} and YAML's aliases."""

import pytest

from tests.support.configs import drafts, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("optimizer.amsgrad", "true"),
        ("optimizer.clip_norm", "null"),
        ("optimizer.lr", "1e-3"),
        ("optimizer.exclude_from_weight_decay", "[bias,weight]"),
        ("optimizer.lr_multipliers", "{bias:2}"),
        ("model.hidden", "[8,8]"),
        ("model.activation", "tanh"),
        ("scheduler.warmup_steps", "10%"),
        ("train.compile", "false"),
        ("seed", "7"),
        ("+optimizer.momentum", "0.9"),
    ],
)
def test_text_from_an_interpolation_is_read_as_if_typed(monkeypatch, key, text):
    monkeypatch.setenv("MY_VALUE", text)
    chosen = ["optimizer=torch.optim.SGD"] if key.startswith("+") else []
    [interpolated], [typed] = drafts(*chosen, f"{key}=${{oc.env:MY_VALUE}}"), drafts(*chosen, f"{key}={text}")
    assert interpolated.config | {"hydra": {}} == typed.config


@pytest.mark.parametrize("text", ["1e3", "true", "[a]", "null"])
def test_it_stays_text_for_a_key_that_takes_text(monkeypatch, text):
    monkeypatch.setenv("MY_VALUE", text)
    [draft] = drafts(
        "data=csv", "data.path=a.csv", "data.target=${oc.env:MY_VALUE}", "out=${oc.env:MY_VALUE}"
    )
    assert draft.config["data"]["target"] == draft.config["out"] == text


def test_a_value_of_hydras_that_optrun_lacks_gets_what_to_do(refused):
    message = refused("-m", "optimizer=sgd,adam", "seed=${hydra:job.num}")
    assert "has no ${hydra:job.num}" in message and "seed=range(N)" in message and "\\$" not in message


def levels(item):
    lines = [f"a{n}: &a{n} [{', '.join([item.format(n - 1)] * 9)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 [1, 1]", *lines])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (levels("*a{}"), "aliases expand past the limit"),
        (levels("'${{a{}}}'"), "interpolations expand past the limit"),
        (levels("'x${{..a{}}}'"), "interpolations expand past the limit"),
        ("a: &a [*a]", "holds itself"),
        ("a: " + "[" * 2000 + "]" * 2000, "too deeply"),
        ("train: {steps: '${train.steps}'}", "train.steps"),
    ],
    ids=["aliases", "references", "relative", "circle", "deep", "own reference"],
)
def test_yaml_that_expands_without_end_is_refused(refused, text, expected):
    write("experiments/mine.yaml", text)
    assert expected in refused("experiment=mine")


def test_an_ordinary_alias_works():
    write("experiments/mine.yaml", "train: {steps: &n 30, eval_every: *n}")
    assert drafts("experiment=mine")[0].config["train"]["eval_every"] == 30
