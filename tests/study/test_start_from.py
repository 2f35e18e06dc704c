"""A trial that goes on from another equals one that never stopped."""

import shutil
from pathlib import Path

import pytest
import torch

import optrun
from optrun._store.folder import RunFolder
from tests.support.configs import write
from tests.support.folders import assert_same_results, column, probed, rows, summary, weights
from tests.support.tasks import IN_TORCH, OPTIMIZERS, SCHEDULES, TASK, TINY, TINY_GPT
from tests.support.trainers import plan_as_for_a_gpu

pytestmark = pytest.mark.usefixtures("no_figures")

DIFFER = "rates that differ"
CODE = """
import torch
from torch import nn
import optrun

def noisy(in_features, out_features):
    layers = nn.Linear(in_features, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, out_features)
    return nn.Sequential(*layers)

def plain(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, out_features))

class Counting(nn.Linear):
    calls = 0

    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (1 + self.calls / 10)

@optrun.rule
def shaky(p, beta=0.8):
    return p.state("m").lerp_(p.grad, 1 - beta) + 0.01 * torch.randn_like(p.grad)

def jittery(step):
    return torch.rand(()).item()
"""
# Options without which these have no schedule.
NEEDED = {
    "piecewise": ["scheduler.milestones=[4,15]", "scheduler.values=[0.1,0.03,0.01]"],
    "table": ["scheduler.values=[0.1,0.03,0.01]"],
    "expression": ["scheduler.expression='1/(1+step)'"],
}


def assert_same_training(folder, other, tolerance=0.0):
    for name in ("step", "lr", "train_loss"):
        found, expected = (column(Path(place, "metrics.csv"), name) for place in (folder, other))
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance), name
    torch.testing.assert_close(weights(folder), weights(other), rtol=tolerance, atol=tolerance)


def check_continuation(cli, *words):
    """Train 9 steps, and go on to 20. Compare with 20 in one go."""
    cli(*words, "train.steps=9", "out=first")
    assert DIFFER not in cli("start_from=first", "train.steps=20", "out=longer").out
    cli(*words, "train.steps=20", "out=straight")
    assert_same_training("longer", "straight")


def check_branch(cli, *words):
    """Go on from the middle of a run, to the same end."""
    cli(*words, "train.keep_at=[9]", "out=straight")
    assert DIFFER not in cli("start_from=straight@9", "out=branch").out
    assert_same_training("branch", "straight")


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_goes_on_exactly(cli, name):
    check_continuation(cli, *TINY, f"optimizer={name}")


@pytest.mark.parametrize("name", SCHEDULES)
def test_every_schedule_branches_exactly(cli, name):
    check_branch(cli, *TINY, f"scheduler={name}", *NEEDED.get(name, ()))


@pytest.mark.parametrize(
    "words",
    [
        (*TINY_GPT, "optimizer=soap", "optimizer.clip_norm=1"),
        (*TINY_GPT, IN_TORCH, "optimizer=muon"),
        (*TASK, "model=cnn", "model.channels=[3]"),
        ("workload=rosenbrock", "scheduler=constant", "model.noise=0.1"),
        (*TINY, "optimizer.average=ema", "optimizer.lookahead_steps=4"),
        (*TINY, "optimizer.average=window", "optimizer.average_window=4"),
        (*TINY, "optimizer.vary.beta1=0.5+step/100"),
        (*TINY, "train.precision=bfloat16", "optimizer.master_weights=true"),
        (*TINY, "train.accumulate=3"),
        (*TINY, "optimizer=torch.optim.AdamW", "+optimizer.clip_norm=0.1"),
        (*TINY, "optimizer=torch.optim.LBFGS", "+optimizer.max_iter=2", "optimizer.lr=0.1"),
        (*TINY, "optimizer=optrun.optim.ScheduleFree"),
        (*TINY, "optimizer=my_code.shaky", "scheduler=my_code.jittery"),
        (*TASK, "model=my_code.noisy", "optimizer.average=ema"),
        (*TASK, "model=my_code.noisy", "optimizer=torch.optim.SGD", "+optimizer.momentum=0.9"),
        (*TASK, "model=my_code.Counting"),
    ],
    ids=lambda words: " ".join(words[-2:]),
)
def test_every_kind_of_trial_goes_on_exactly(cli, words):
    write("my_code.py", CODE)
    check_continuation(cli, *words)


@pytest.mark.slow
def test_a_short_run_has_the_threads_of_a_long_one(cli, monkeypatch):
    monkeypatch.setattr("optrun._launch.machine.cores", lambda: 2)
    monkeypatch.setattr("optrun._launch.planning.PARALLEL_SECONDS", 0.1)
    check_continuation(cli, *TASK, "model.hidden=[384,384]", "train.batch_size=1024")
    assert RunFolder.open(Path("first")).plan.stacks[0].threads == 2


@pytest.mark.parametrize("monitor", ["val_loss", "train_loss"])
@pytest.mark.parametrize(("steps", "every", "patience"), [(12, 2, 1), (13, 2, 1), (10, "10%", 5)])
def test_a_plateau_goes_on_exactly(cli, monitor, steps, every, patience):
    """With 10%, the longer run evaluates half as often. Neither has a cut within the parent's steps."""
    words = (*TINY, "scheduler=plateau", f"scheduler.monitor={monitor}", f"train.eval_every={every}")
    words += ("scheduler.threshold=0.9", "scheduler.warmup_steps=4", f"scheduler.patience={patience}")
    cli(*words, f"train.steps={steps}", "out=first")
    assert DIFFER not in cli("start_from=first", "train.steps=20", "out=longer").out
    cli(*words, "out=straight")
    assert_same_training("longer", "straight")
    assert len(set(column("longer/metrics.csv", "lr")[steps:])) > 1


def test_a_plateau_keeps_its_cuts_when_the_evaluations_move(cli):
    words = ("scheduler=plateau", "scheduler.threshold=0.9", "scheduler.patience=3", "train.eval_every=10%")
    cli(*TINY, *words, "out=first")
    printed = cli("start_from=first", "train.steps=30", "out=longer").out
    assert "an evaluation every 3 steps" in " ".join(printed.split())
    rates = column("longer/metrics.csv", "lr")
    assert rates[20] == rates[19] < rates[0]


def test_a_cooldown_branches_from_a_constant_run_and_keeps_its_warmup(cli):
    cli(*TINY, "scheduler.warmup_steps=3", "train.keep_at=[40%,12]", "out=trunk")
    cooldown = ("scheduler=wsd", "scheduler.decay_steps=4", "train.steps=12")
    assert DIFFER not in cli("start_from=trunk@40%", *cooldown, "out=branch").out
    cli(*TINY, "scheduler.warmup_steps=3", *cooldown, "out=straight")
    assert_same_training("branch", "straight")
    assert rows("branch/metrics.csv")[:8] == rows("trunk/metrics.csv")[:8]


@pytest.mark.parametrize(
    ("words", "difference"),
    [
        (["scheduler=cosine"], "rate at step 17 would have been 0.00616723, not 0.000544967"),
        (["optimizer.vary.beta1=0.9*step/total_steps"], "beta1 at step 19 would have been 0.4275"),
    ],
)
def test_it_says_if_the_earlier_steps_would_have_differed(cli, words, difference):
    cli(*TINY, *words, "out=first")
    printed = " ".join(cli("start_from=first", "train.steps=40", "out=longer").out.split())
    assert DIFFER in printed and difference in printed
    cli(*TINY, *words, "train.steps=40", "out=straight")
    expected = column("first/metrics.csv", "lr") + column("straight/metrics.csv", "lr")[20:]
    assert column("longer/metrics.csv", "lr") == expected


@pytest.mark.parametrize("words", [TINY, (*TINY, "optimizer=soap"), (*TASK, "model=my_code.plain")])
def test_branches_are_stacked_and_equal_lone_ones(cli, words):
    write("my_code.py", CODE)
    cli(*words, "train.precision=float64", "out=first")
    cli("-m", "start_from=first", "train.steps=30", "optimizer.lr=0.01,0.02", "seed=0,1", "out=sweep")
    assert [len(stack.trials) for stack in RunFolder.open(Path("sweep")).plan.stacks] == [4]
    cli("start_from=first", "train.steps=30", "optimizer.lr=0.02", "seed=1", "out=lone")
    assert_same_training("sweep/3", "lone", tolerance=1e-7)
    # And back again, from a trial of a stack.
    for parent, out in (("sweep/3", "a"), ("lone", "b")):
        cli(f"start_from={parent}", "train.steps=40", f"out={out}")
    assert_same_training("a", "b", tolerance=1e-7)


def test_several_parents_are_stacked_and_told_apart(cli):
    """One parent has no momentum, and so no state."""
    for momentum in (0, 0.5):
        cli(*TINY, "optimizer=sgd", f"optimizer.momentum={momentum}", f"out=m{momentum}")
    words = ("optimizer.momentum=0.9", "train.steps=30")
    cli("-m", "start_from=choice(m0,m0.5)", *words, "out=sweep")
    assert len(RunFolder.open(Path("sweep")).plan.stacks) == 1
    for trial, parent in enumerate(("m0", "m0.5")):
        cli(f"start_from={parent}", *words, f"out=from_{parent}")
        assert_same_training(f"sweep/{trial}", f"from_{parent}", tolerance=1e-5)
    trials = optrun.load("sweep", "from_m0", "from_m0.5").trials
    assert trials["setting"].tolist() == [0, 1, 0, 1]
    cli("-m", *TINY, "optimizer=sgd", "start_from=null, m0", *words, "out=mixed")
    assert [row["start_from"] for row in rows("mixed/results.csv")] == ["null", "m0"]
    assert_same_training("mixed/1", "from_m0")


@pytest.mark.usefixtures("in_process")
def test_a_graph_is_not_captured_before_all_the_state_exists(cli, monkeypatch):
    cli(*TINY, "optimizer=sgd", "out=first")
    words = ("start_from=first", "optimizer.momentum=0.9", "train.steps=40", "train.eval_every=5")
    cli(*words, "out=eager")
    plan_as_for_a_gpu(monkeypatch)
    cli(*words, "out=graphed")
    assert_same_training("graphed", "eager", tolerance=1e-5)


@pytest.mark.cuda
def test_it_goes_on_exactly_on_a_gpu(cli):
    check_continuation(cli, *TINY, "device=cuda")


def test_reuse_follows_the_parent_and_copies_the_states(cli):
    for seed in (0, 1):
        cli(*TINY, f"seed={seed}", f"out=seed{seed}")
    words = ("seed=0", "train.steps=30")
    cli("start_from=seed0", *words, "out=longer")
    shutil.copytree("seed0", "copy")
    assert "Reused: 1 of 1" in cli("start_from=copy", *words, "reuse=longer", "out=same").out
    assert Path("same/states/30.pt").read_bytes() == Path("longer/states/30.pt").read_bytes()
    assert "Reused: 0 of 1" in cli("start_from=seed1", *words, "reuse=longer").out
    assert "Reused: 0 of 1" in cli(*TINY, *words, "reuse=longer").out
    assert "Reused: 0 of 1" in cli("start_from=seed0", *words, "train.keep_at=[25]", "reuse=longer").out


def test_the_parent_is_only_read_and_not_needed_later(cli, interrupted):
    cli(*TINY, "train.probes=[norms]", "out=first")
    before = {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}
    words = ("-m", "start_from=first", "train.steps=40", "optimizer.lr=0.01,0.02", "train.checkpoint_every=5")
    cli(*words, "out=whole")
    interrupted(*words, "out=stopped")
    interrupted(*words, "out=unbegun", jobs=1)
    assert before == {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}
    assert probed("first").items() < probed("whole/1").items()
    shutil.rmtree("first")
    for folder in ("stopped", "unbegun"):
        cli("resume", folder)
        assert_same_results("whole", folder)
    Path("stopped/1/states/40.pt").write_bytes(b"cut")
    assert "trial 1 trains again" in cli("resume", "stopped").out
    assert Path("stopped/1/states/40.pt").read_bytes() == Path("whole/1/states/40.pt").read_bytes()


def test_a_lost_copy_of_the_parent_is_made_again_or_refused(cli, interrupted):
    cli(*TINY, "out=first")
    for folder in ("a", "b"):
        interrupted("start_from=first", "train.steps=30", f"out={folder}", jobs=1)
        shutil.rmtree(f"{folder}/.optrun/parents")
    cli("resume", "a")
    shutil.rmtree("first")
    assert "is gone or has changed" in cli("resume", "b", status=2).err


def test_the_log_takes_the_new_columns(cli):
    cli(*TINY, "train.log_every=7", "train.eval_every=20", "train.keep_at=[10]", "out=first")
    cli("start_from=first@10", "train.log_norms=true", "out=longer")
    logged = rows("longer/metrics.csv")
    assert [row["step"] for row in logged] == ["0", "7", "9", "14", "19"]
    assert [bool(row["grad_norm"]) for row in logged] == [False, False, False, True, True]


def test_the_stored_files_repeat_it(cli):
    cli("data=blobs", "train.epochs=0.5", "optimizer.lr=0.02")
    cli("start_from=latest", "train.steps=30", "scheduler=linear", "out=longer")
    cli(*TINY, "optimizer=lion")  # now the latest is another
    cli(*RunFolder.open(Path("longer")).plan.trials[0].overrides, "out=by_words")
    cli("--config-dir", "longer/.hydra", "--config-name", "config", "out=by_config")
    for folder in ("by_words", "by_config"):
        assert_same_results("longer", folder)
    assert summary("longer")["steps"] == 30


def test_a_choice_that_is_named_again_keeps_its_values_and_a_workload_wins(cli):
    small = ("data.characters=3000", "data.context=6", "model.width=8", "train.batch_size=4", "train.steps=5")
    cli(
        "workload=language", "optimizer=lion", *small, "scheduler=constant", "optimizer.lr=0.002", "out=first"
    )
    printed = cli("start_from=first", "optimizer=lion", "model=gpt", "train.steps=10").out
    assert "Changed from first@5: train.steps=10\n" in printed
    printed = " ".join(cli("start_from=first", "workload=language", "train.steps=10").out.split())
    assert "first@5: scheduler=warmup_cosine, train.steps=10, train.batch_size=16 " in printed


def test_parents_that_follow_the_seed_must_be_seeds_of_one_setting(cli, refused):
    cli("-m", *TINY, "optimizer.lr=0.001,0.03", "out=rates")
    words = ("start_from=rates/${seed}", "train.steps=30")
    assert "differ in more than their seed" in refused("-m", *words, "seed=0,1")
    assert "start_from cannot follow seed" in refused("compare", *words, "scheduler=linear,cosine")


def test_a_parent_that_had_another_seed_is_pointed_out(cli):
    cli("-m", *TINY, "seed=0,2", "out=sweep")
    printed = cli("-m", "start_from=sweep/${seed}", "seed=0,1", "train.steps=30").out
    changes = dict(line.split(": ") for line in printed.splitlines() if line.startswith("Changed from"))
    assert "seed" not in changes["Changed from sweep/0@20"] and "seed=1" in changes["Changed from sweep/1@20"]


def test_a_parent_may_follow_the_seed_and_have_any_name(cli):
    cli("-m", *TINY, "seed=0,1", "out=läuft@3")
    cli("-m", "start_from=läuft@3/${seed}", "seed=1,0", "train.steps=30", "out=longer")
    assert rows("longer/0/metrics.csv")[:20] == rows("läuft@3/1/metrics.csv")
    cli("-m", "start_from=longer/${eval:1-${seed}}/states/30.pt", "seed=0,1", "train.steps=40", "out=longest")
    assert optrun.load("longest").trials["setting"].tolist() == [0, 0]


def test_examples_count_each_batch_size(cli):
    cli(*TINY, "out=first")
    cli("start_from=first", "train.steps=30", "train.batch_size=64", "out=second")
    cli("start_from=second", "train.steps=32", "train.batch_size=10", "out=third")
    cli("plot", "third", "plot.x=examples", "plot.y=lr", "out=curve.csv")
    sizes = torch.tensor([32] * 20 + [64] * 10 + [10] * 2)
    assert column("curve.csv", "examples") == pytest.approx(sizes.cumsum(0).tolist())


@pytest.mark.slow
def test_a_comparison_goes_on_from_a_run_and_keeps_no_states(cli, refused):
    cli(*TINY, "scheduler.warmup_steps=2", "out=first")
    quick = ("search.trials=2", "compare.seeds=2", "compare.tunings=2", "compare.baseline=linear")
    result = cli(
        "compare", "start_from=first", "train.steps=30", "scheduler=linear,cosine", *quick, "out=cmp"
    )
    printed = " ".join(result.out.split())
    assert "only the luck after it" in printed and "cannot be shortened" in printed
    assert "scheduler.warmup_steps" not in rows("cmp/results.csv")[0]
    assert rows("cmp/0/metrics.csv")[:20] == rows("first/metrics.csv")
    assert not list(Path("cmp").glob("*/states"))
    assert "train.keep_at=[30]" in refused("start_from=cmp/0", "train.steps=40")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["start_from=nowhere"], "start_from=nowhere: there is no such folder"),
        (["start_from=first@7"], "no state after step 7. It has kept @5, @20. To keep that, train it again"),
        (["start_from=first@21"], "it completed after 20 steps"),
        (["start_from=first@0"], "nothing is trained yet"),
        (["start_from=first@last"], "expected a step after the @"),
        (["start_from=first@1ep"], "expected a number of steps after the @. It has kept @5, @20"),
        (["start_from=first"], "train.steps=20: that is the total, and start_from has taken 20"),
        (["start_from=first@5", "train.steps=4"], "as in train.steps=10"),
        (["start_from=first@5", "train.keep_at=[5]"], "it names step 5, and this run takes 6 to 20"),
        (["start_from=first@5", "optimizer=lion"], "belongs to optimizer=adamw, not lion"),
        (["start_from=first@5", "workload=language"], "belongs to model=mlp, not gpt"),
        (["start_from=first", "data=spirals"], "and model.weights=first/model.pt"),
        (["start_from=first@5", "data=spirals"], "data=blobs, not spirals.\n"),
        (["start_from=first@5", "data.noise=0.123"], "data.noise gives other data"),
        (["start_from=first@5", "model.activation=tanh"], "cannot follow a change of model.activation"),
        (["start_from=first@5", "optimizer.amsgrad=true"], "cannot follow a change of optimizer.amsgrad"),
        (["start_from=first@5", "optimizer.average=ema"], "cannot follow a change of optimizer.average"),
        (["start_from=first@5", "train.precision=float64"], "cannot follow a change of train.precision"),
        ([*TINY, "train.keep_at=[9000]"], "it names step 9000"),
        (["train.keep_at=[0]"], "a duration above 0"),
        (["compare", "optimizer=adam,sgd", "train.keep_last=true"], "train.keep_at=[100%]"),
    ],
)
def test_refusals(cli, refused, words, message):
    cli(*TINY, "train.keep_at=[5]", "out=first")
    assert message in refused(*words)


def test_parents_without_a_state_are_refused(cli, refused, interrupted):
    cli("-m", *TINY, "seed=0,1", "train.keep_last=false", "out=sweep")
    assert not list(Path("sweep").glob("*/states"))
    assert "Name one, as in sweep/0" in refused("start_from=sweep")
    assert "seed=1 train.keep_last=false 'train.keep_at=[20]'" in refused("start_from=sweep/1")
    interrupted(*TINY, "train.checkpoint_every=4", "train.keep_at=[6]", "out=stopped")
    assert "finish it with optrun resume. It has kept @6" in refused("start_from=stopped")
    cli("start_from=stopped@6", "out=branch")
    assert "it went on from" in refused("start_from=branch@6")
    log = Path("branch/metrics.csv").read_text()
    for edited in (log[:400], log.replace(",", ", "), log.replace("train_loss", "loss"), ""):
        Path("branch/metrics.csv").write_text(edited)
        assert "logs are lost, cut short or edited" in refused("start_from=branch", "train.steps=30")
    Path("branch/metrics.csv").write_text(log, encoding="utf-8-sig", newline="\r\n")
    cli("start_from=branch", "train.steps=30", "out=from_windows")
    assert Path("from_windows/metrics.csv").read_bytes().startswith(log.encode())
    Path("stopped/states/6.pt").write_bytes(Path("stopped/states/6.pt").read_bytes()[:-40])
    assert "6.pt is damaged" in refused("start_from=stopped@6")


def test_a_run_that_diverged_is_rescued_from_before(cli, refused):
    blowing_up = ("scheduler=expression", "scheduler.expression='1 if step < 8 else 1e38'")
    cli(*TINY, "optimizer=sgd", *blowing_up, "train.keep_at=[5,15]", "out=first", status=1)
    assert "it diverged after" in refused("start_from=first@15")
    cli("start_from=first@25%", "scheduler=constant", "out=rescued")
    assert summary("rescued")["status"] == "completed"


def test_a_torch_optimizers_options_and_edited_code_are_refused(cli, refused):
    write("my_code.py", CODE)
    cli(*TASK, "model=my_code.noisy", "optimizer=torch.optim.AdamW", "out=first")
    words = ("start_from=first", "train.steps=30")
    assert "a change of optimizer.weight_decay" in refused(*words, "+optimizer.weight_decay=0.5")
    cli(*words, "optimizer.lr=0.5", "+optimizer.clip_norm=1", "out=longer")
    assert column("longer/metrics.csv", "lr")[19:21] == [0.001, 0.5]
    write("my_code.py", CODE.replace("0.3", "0.5"))
    assert "your code (my_code.py) has changed since" in refused(*words)


def test_a_large_sweep_is_told_what_its_states_take(cli, monkeypatch):
    monkeypatch.setattr("optrun._study.caveats._MUCH_DISK", 2000)
    assert "train.keep_last=false" not in cli(*TINY).out
    assert "train.keep_last=false" in cli("-m", *TINY, "seed=0,1").out
