"""Overrides, YAML files, and the messages for bad input."""

import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from optrun._base.errors import InputError
from optrun._config.compose import Composer
from optrun._config.overrides import parse
from optrun._config.search_space import search_space
from optrun._config.trials import spec_of
from optrun._spec.assignment import leaf_keys, spell
from optrun._spec.maker import SpecMaker
from tests.support.configs import SEEDED, drafts, write
from tests.support.folders import assert_same_results, rows
from tests.support.paths import ROOT
from tests.support.tasks import TINY


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["optimizer=lamb", "optimizer.lr=0.5", "scheduler=multistep", "scheduler.milestones.0=7"],
        ["experiment=mine"],
        ["experiment=mine", "optimizer.lr=0.25", "scheduler=linear", "++seed=4"],
        ["optimizer=child", "optimizer={weight_decay:0.5}"],
    ],
)
def test_composition_equals_hydras(tmp_path, overrides):
    experiment = (
        "# @package _global_\ndefaults:\n  - override /optimizer: child\n  - override /scheduler: cosine\n"
        "optimizer:\n  eps: 1e-3\nscheduler:\n  min_lr: ${optimizer.lr}\ntrain:\n  steps: 7\n"
    )
    shutil.copytree(ROOT / "conf", "plain")
    for path in ("experiments/mine.yaml", "plain/experiment/mine.yaml"):
        write(path, experiment)
    for path in ("conf/optimizer/child.yaml", "plain/optimizer/child.yaml"):
        write(path, "defaults: [adamw, _self_]\nbeta1: 0.5\n")
    with hydra.initialize_config_dir(str(tmp_path / "plain"), version_base="1.3"):
        expected = OmegaConf.to_container(hydra.compose("config", overrides), resolve=True)
    actual = OmegaConf.create(drafts(*overrides)[0].config)
    for key in (each for each in leaf_keys(expected) if "._" not in each or each.endswith("_target_")):
        assert OmegaConf.select(actual, key) == OmegaConf.select(OmegaConf.create(expected), key), key


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("optimizer=lamp", "optimizer=lamp: there is no such optimizer. Did you mean lamb?"),
        ("optimiser=lamb", "Did you mean optimizer?"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("optimizer.bet1=0.5", "Did you mean optimizer.beta1?"),
        ("+optimizer.momentum=0.5", "optimizer.momentum=0.5: there is no such option"),
        ("+other=1", "other=1: there is no such option"),
        ("optimizer.lr=-1", "optimizer.lr=-1: expected a number, 0 or more"),
        ("optimizer.lr=fast", "optimizer.lr=fast: expected a number"),
        ("optimizer.lr=true", "optimizer.lr=true: expected a number"),
        ("optimizer.lr=0.1,0.2", "add -m"),
        ("-m optimizer.lr=0.1,0.2,-3", "optimizer.lr=-3"),
        ("-m optimizer=sgd,adam optimizer.momentum=0.9", "optimizer.momentum=0.9: there is no such key"),
        ("model.activation=rellu", "Did you mean relu?"),
        ("train.steps=1.5", "train.steps=1.5: expected a whole number"),
        ("train=5", "train holds keys"),
        ("scheduler.warmup_steps=3000", "scheduler.warmup_steps=3000: the warmup is longer"),
        ("scheduler.warmup_steps=3000 scheduler.total_steps=5000", "longer than training"),
        ("scheduler.warmup_steps=0.1", "write 10%"),
        ("scheduler=cosine scheduler.min_lr=1", "floor is above the peak"),
        ("scheduler=table optimizer.lr=0.1", "absolute rates"),
        ("scheduler=exponential scheduler.gamma=2", "rate at step 1999 is inf"),
        ("scheduler=plateau data.val_fraction=0", "no validation split"),
        ("data=regression rank_by=val_accuracy", "regression has no accuracy"),
        ("train.batch_size=14401", "only 14,400 examples"),
        ("optimizer.exclude_from_weight_decay=[bais]", "bais matches none of 0.weight"),
        ("data=csv", "data.path is required"),
        ("data=csv data.path=none.csv", "none.csv: there is no such file"),
        ("data=mnist data.path=none", "no such folder"),
        ("device=cuda:63", "no such device"),
        ("device=gpu", "Did you mean cuda?"),
        ("hydra/launcher=joblib", "cluster=dask"),
        ("-m hydra/sweeper=optuna", "interval(a,b)"),
        ("hydra.job.chdir=true", "hydra.job.chdir is not used"),
        ("out=???", "out needs a value"),
        ("-m optimizer.vary={beta1:0.5},{beta1:0.6} optimizer.vary={eps:1},{eps:2}", "is swept twice"),
        ("-m optimizer.lr=0.1,0.2 optimizer={lr:0.3}", "optimizer.lr is swept, and optimizer sets it again"),
        ("-m optimizer={lr:0.1},{lr:0.2} optimizer.lr=0.3", "optimizer.lr is swept"),
        ("plot.yscale=log", "no effect"),
        ("-m search.trials=4 seed=0,1", "no effect"),
        ("-m only.sdg.optimizer.lr=1 optimizer=sgd,adam", "Did you mean sgd?"),
        ("-m optimizer.lr=tag(log,interval(0,1))", "above 0"),
        ("optimizer=absent.Optimizer", "no module absent"),
        ("seed=${nothing}", "nothing"),
        ("experiment=warmpu", "Did you mean warmup?"),
        ("plto", "Did you mean plot?"),
        ("--nothing", "unrecognized"),
        ("list lamp", "Did you mean lamb?"),
        ("plot out=a.jpg", ".png, .svg, .pdf, .csv"),
        ("plot plot.labels=[a]", "expected 3 labels"),
        ("report .", "holds no run"),
        ("resume nowhere", "no such folder"),
        ("compare optimizer=adamw", "two candidates"),
        ("compare optimizer=adamw,sgd seed=0,1", "compare.seeds"),
        ("compare optimizer=adamw,sgd compare.by=model", "no list of values"),
        ("-m optimizer=sgd,adam only.sgd.out=here", "out holds for the whole command"),
        ("-m rank_by=val_loss,val_accuracy", "rank_by holds for the whole command"),
        ("plot search.trials=3", "no effect"),
        ("plot scheduler=cosine,step plot.labels=[a,a]", "must differ"),
        ("plot scheduler.min_lr=0.001", "no such key for warmup"),
        ("compare data=blobs,regression search.trials=1", "compare.by=data"),
        # Limits
        ("-m seed=range(0,1000000000)", "20,000 trials"),
        ("-m seed=range(0,1000) data.seed=range(0,1000)", "limit is 20,000"),
        ("train.steps=1e12", "100,000,000"),
        ("train.epochs=1e300", "limit of 100,000,000"),
        ("model.hidden=[1000000,1000000]", "half of this machine's memory"),
        ("train.accumulate=1e12", "half of this machine's memory"),
        ("plot train.steps=1e8", "limit is 5,000,000"),
        ("scheduler=expression scheduler.expression=9**9**9", "too large"),
    ],
)
def test_bad_input(refused, arguments, expected):
    assert expected in refused(*arguments.split())


KEYS = [
    key
    for key in leaf_keys(yaml.safe_load(yaml.safe_dump(drafts()[0].config)))
    if not key.startswith("data.")
]


@pytest.mark.slow
@settings(SEEDED, max_examples=500)
@given(
    st.sampled_from(["", "+", "++", "~"]),
    st.one_of(
        st.sampled_from([*KEYS, "optimizer", "model", "train", "hydra", "experiment"]),
        st.text("ab._@/", max_size=4),
    ),
    st.one_of(
        st.text("01.,-e%[]{}:'$ a=()é\\", max_size=7),
        st.sampled_from(
            [
                "null",
                "nan",
                "inf",
                "true",
                "[]",
                "{}",
                "{a:1}",
                "[[1]]",
                "???",
                "range(2)",
                "glob(x)",
                "interval(1,2)",
            ]
        ),
    ),
)
def test_any_override_is_applied_or_refused(prefix, key, text):
    try:
        found = drafts("data=blobs", f"{prefix}{key}={text}")
        trials = [spec_of(draft, SpecMaker()).planned for draft in found]
    except InputError:
        return
    value = parse(f"{prefix}{key}={text}", Composer().choices).values[:1]
    if (
        prefix != "~"
        and value
        and isinstance(value[0], int | float)
        and key.partition(".")[0] in trials[0].config
    ):
        applied = OmegaConf.select(OmegaConf.create(trials[0].config), key)
        assert applied in (value[0], [value[0]], [str(value[0])])


SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(max_size=8))


@SEEDED
@given(st.one_of(SCALARS, st.lists(SCALARS, max_size=3)))
def test_a_spelled_value_parses_back(value):
    assert parse(f"key={spell(value)}", list).values == [value]


def test_sweep_order_is_hydras():
    found = drafts("seed=range(2)", "optimizer=glob(adam*,exclude=adamax)", "model.hidden=[3],[4,5]")
    assert [tuple(each.swept.values()) for each in found[:5]] == [
        (0, "adam", [3]),
        (0, "adam", [4, 5]),
        (0, "adamw", [3]),
        (0, "adamw", [4, 5]),
        (1, "adam", [3]),
    ]


def test_intervals_are_spread_evenly_and_always_alike():
    search = ("optimizer.lr=tag(log,interval(1e-4,1))", "search.trials=16")
    rates = [
        each.swept["optimizer.lr"] for each in drafts(*search, "seed=0,1", "train.steps=int(interval(3,5))")
    ]
    assert rates[:16] == rates[16:] == [each.swept["optimizer.lr"] for each in drafts(*search)]
    assert [
        sum(10.0**power <= rate < 10.0 ** (power + 1) for rate in rates[:16]) for power in range(-4, 0)
    ] == [4] * 4
    assert {each.config["train"]["steps"] for each in drafts("train.steps=int(interval(3,5))")} == {3, 4, 5}


def test_only_sets_and_replaces_for_one_choice():
    found = drafts(
        "optimizer=sgd,adam",
        "optimizer.lr=1,2",
        "only.sgd.optimizer.momentum=0.5,0.9",
        "only.sgd.optimizer.lr=3",
    )
    settings = [
        (each.choices["optimizer"], each.config["optimizer"]["lr"], each.config["optimizer"].get("momentum"))
        for each in found
    ]
    assert settings == [("sgd", 3, 0.5), ("sgd", 3, 0.9), ("adam", 1, None), ("adam", 2, None)]


def test_users_files_come_first_however_they_were_saved(cli):
    write("conf/config.yaml", "of_another_program: true\n")
    write("elsewhere/optimizer/adamw.yaml", "\ufeff_target_: lion\r\nlr: 3e-4\r\n")
    config = yaml.safe_load(cli("--config-dir", "elsewhere", "--cfg", "job", "train.steps=1e3").out)
    assert (config["optimizer"]["_target_"], config["optimizer"]["lr"], config["train"]["steps"]) == (
        "lion",
        3e-4,
        1000,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train:\n\tsteps: 3", "cannot be read as YAML"),
        ("train:\n  stpes: 3", "Did you mean train.steps?"),
        ("optimizer: lamb", "override /optimizer"),
        ("optimizer.lr: 0.5", "nest it, as in `optimizer: {lr: VALUE}`"),
        ("only: {sgd: {seed: 1}}", "under hydra.sweeper.params"),
        ("- 1", "not a list"),
        ("defaults:\n  - override /optimizer: lamp", "optimizer/lamp"),
        ("defaults:\n  - override /hydra/launcher: joblib", "cluster=dask"),
    ],
)
def test_bad_experiment(refused, text, expected):
    write("experiments/mine.yaml", text)
    assert expected in refused("experiment=mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ("out: ???", "out=here"),
        ("train:\n  steps: ???\nout: run_${train.steps}", "train.steps=3"),
        ("optimizer:\n  lr: ???", "optimizer.lr=0.5"),
        ("model:\n  hidden:\n  - ???", "model.hidden.0=4"),
        ("model:\n  _target_: torch.nn.Linear\n  bias: ???", "model.bias=true"),
        ("hydra:\n  sweep:\n    dir: ???", "hydra.sweep.dir=here"),
        ("hydra:\n  sweeper:\n    params:\n      seed: ???", "seed=0,1"),
    ],
)
def test_a_file_may_ask_for_a_value(refused, text, typed):
    write("experiments/mine.yaml", text)
    assert f"{typed.partition('=')[0]} needs a value" in refused("-m", "experiment=mine")
    assert drafts("experiment=mine", typed)


def test_hydra_mode_sweeper_params_and_folders(cli, no_figures):
    write(
        "experiments/mine.yaml",
        "hydra:\n  mode: MULTIRUN\n  sweep:\n    dir: runs/${hydra:runtime.choices.optimizer}\n"
        "  sweeper:\n    params:\n      seed: range(2)\n      optimizer.lr: 1,2\n",
    )
    result = cli("+experiment=mine", *TINY, "optimizer.lr=0.01,0.02")
    swept = [(row["seed"], row["optimizer.lr"]) for row in rows("runs/adamw/results.csv")]
    assert swept == [("0", "0.01"), ("0", "0.02"), ("1", "0.01"), ("1", "0.02")]
    assert "hydra.mode=RUN" in result.out


def test_saved_config_runs_again(cli, no_figures):
    cli(
        *TINY,
        "optimizer=mindspore_lars",
        "scheduler=piecewise",
        "optimizer.clip_norm=1",
        "optimizer.clip_norm_type=inf",
        "hydra.run.dir=first",
    )
    cli("--config-dir", "first/.hydra", "--config-name", "config", "out=second")
    cli(*yaml.safe_load(Path("first/.hydra/overrides.yaml").read_text()), "out=third")
    assert_same_results("first", "second")
    assert_same_results("first", "third")


@pytest.mark.slow
def test_list_and_help(cli):
    assert "keras_adam" in cli("list").out and "trust ratio" in cli("list", "optimizer").out
    assert all(text in cli("list", "lamb").out for text in ("‖w‖/‖u‖", "optimizer.beta2", "0.999"))
    assert all(text in cli("list", "linear").out for text in ("scheduler=linear", "model=linear"))
    for command in ("plot", "list", "report", "resume", "compare"):
        assert f"optrun {command}" in cli(command, "--help").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("optrun re", ["report ", "resume ", "reuse="]),
        ("optrun optimizer=la", ["lamb ", "lars "]),
        ("optrun -m optimizer=sgd,lam", ["sgd,lamb "]),
        ("optrun optimizer=sgd optimizer.nes", ["optimizer.nesterov="]),
    ],
)
def test_bash_completion(line, expected):
    script = f'eval "$(optrun -sc install=bash)"; COMP_LINE="{line}" COMP_POINT={len(line)} _optrun; '
    script += 'printf "%s\\n" "${COMPREPLY[@]}"'
    command = ["bash", "-c", f'PATH="{Path(sys.executable).parent}:$PATH"; {script}']
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines() == expected


@pytest.mark.slow
def test_commands_that_do_not_train_do_not_load_torch(cli):
    cli(*TINY, "out=run")
    program = (
        "import sys; from optrun._cli.main import main; from optrun import schedules\n"
        "commands = ('plot', 'list lamb', 'report run', '--help', '--cfg job', 'optimizer.lr=-1')\n"
        "print([main(command.split()) for command in commands], 'torch' in sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed.splitlines()[-1] == "[0, 0, 0, 0, 0, 2] False"


def test_only_may_replace_the_choice_that_it_names():
    found = drafts("optimizer=adamw,sgd", "only.sgd.optimizer=lion")
    assert [each.choices["optimizer"] for each in found] == ["adamw", "lion"]


def test_a_preset_that_sets_an_option_is_not_searched_over_it():
    write("conf/optimizer/pinned.yaml", "defaults: [adamw, _self_]\nlr: 0.1\nweight_decay: 0\n")
    pinned, plain = (search_space(drafts(f"optimizer={name}")[0]) for name in ("pinned", "adamw"))
    assert plain.keys() - pinned.keys() == {"optimizer.weight_decay"} and "optimizer.lr" in pinned
