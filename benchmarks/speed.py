"""The table of speed and memory against peers, with a target for each ratio."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from measure import MNIST1D, OPTRUN, PEERS, SPIRALS, in_turns, print_table, rates, run
from steps import jax_step, mlp_task, optrun_step

EARLIER = "634a38b"  # the commit of version 0.2, which has no native kernels
COSINE = (*OPTRUN, "scheduler=cosine")
LANGUAGE_SWEEP = 16
cold_run = partial(run, cold=True)


def faster(work, ours, peer, theirs, target, unit="s"):
    """Return the row of two times in seconds. `target` is the least ratio, or None."""
    scale = {"s": 1, "ms": 1e3, "µs": 1e6}[unit]
    times = (f"{ours * scale:.3g} {unit}", f"{peer}: {theirs * scale:.3g} {unit}")
    goal = "" if target is None else f"{target}×" + (", missed" if theirs / ours < target else "")
    return (work, *times, f"{theirs / ours:.2f}× as fast", goal)


def share(work, ours, peer, theirs, most, unit="s"):
    """Return the row of two costs, of which ours may be at most `most` times the peer's."""
    goal = f"at most {most}" + (", missed" if ours / theirs > most else "")
    return (work, f"{ours:.3g} {unit}", f"{peer}: {theirs:.3g} {unit}", f"{ours / theirs:.2f} of it", goal)


def whole_commands():
    for work, task, widths, batch, trials, rounds, target in (
        ("64 rates of the default MLP", MNIST1D, "40,100,100,10", 100, 64, 3, 2),
        ("64 rates on spirals, 2-32-32-3", SPIRALS, "2,32,32,3", 64, 64, 5, 1.25),
        ("8 rates of the default MLP", MNIST1D, "40,100,100,10", 100, 8, 5, 1.5),
        ("One run of it", MNIST1D, "40,100,100,10", 100, 1, 7, 1),
    ):
        sweep = ("-m", rates(trials)) if trials > 1 else ()
        peer = (sys.executable, str(PEERS / "jax_sweep.py"), widths, *map(str, (batch, 20, trials, 2000)))
        ours, jax = in_turns(rounds, partial(cold_run, *COSINE, *sweep, *task), partial(run, *peer))
        yield faster(work, ours.seconds, "JAX", jax.seconds, target)


def transformer_step():
    with ExitStack() as stack:
        peer = jax_step(stack, ["jax_gpt.py"], LANGUAGE_SWEEP, 50)
        ours, jax = in_turns(3, optrun_step(["workload=language"], LANGUAGE_SWEEP, 800), peer)
    yield faster(f"A step of `workload=language`, in a sweep of {LANGUAGE_SWEEP}", ours, "JAX", jax, 4, "ms")


def llama():
    for name in ("AdamW", "Muon"):
        sweep = (*OPTRUN, "-m", rates(LANGUAGE_SWEEP), f"optimizer={name.lower()}")
        ours, gpt = in_turns(
            3, partial(run, *sweep, "workload=llama"), partial(run, *sweep, "workload=language")
        )
        work = f"{LANGUAGE_SWEEP} rates of {name} on `workload=llama`"
        yield share(work, ours.seconds, "`language`", gpt.seconds, 1.2)


def stacked_steps():
    for widths, batch, trials, steps, targets in (
        ((2, 32, 32, 3), 64, 64, 12_000, (3, 1.5)),
        ((40, 100, 100, 10), 100, 64, 1200, (3, 1.5)),
        ((784, 128, 10), 128, 16, 1000, (1.3, 1)),
    ):
        peer = ("jax_sweep.py", ",".join(map(str, widths)), batch, 1)
        with ExitStack() as stack:
            peers = [jax_step(stack, peer, trials, steps // 2, is_pinned) for is_pinned in (False, True)]
            ours, jax, pinned = in_turns(3, optrun_step(mlp_task(widths, batch), trials, steps), *peers)
        work = f"A step of {'-'.join(map(str, widths))} at batch {batch}, in a sweep of {trials}"
        yield faster(work, ours, "JAX", jax, targets[0], "µs")
        yield faster("The same", ours, "JAX, pinned", pinned, targets[1], "µs")


def lone_step():
    peer = ("jax_sweep.py", "40,100,100,10", 100, 1)
    with ExitStack() as stack:
        measures = optrun_step(mlp_task((40, 100, 100, 10), 100), 1, 20_000), jax_step(stack, peer, 1, 10_000)
        ours, jax = in_turns(3, *measures)
    yield faster("A step of 40-100-100-10 alone", ours, "JAX", jax, None, "µs")


@contextmanager
def earlier_version():
    """Yield the command of version 0.2."""
    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", EARLIER], cwd=root, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", f"{folder}/optrun"], check=True)
        yield ("env", f"PYTHONPATH={folder}", *OPTRUN)


def headline():
    """Time a comparison of three optimizers. It trains 396 trials, and in version 0.2 it trained 168."""
    words = ("compare", "workload=language", "optimizer=adamw,muon,soap", "compare.baseline=adamw")
    with earlier_version() as earlier:
        ours, theirs = cold_run(*OPTRUN, *words), cold_run(*earlier, *words)
    yield share("A comparison of AdamW, Muon and SOAP", ours.seconds, "optrun 0.2", theirs.seconds, 1.6)


def against_the_earlier_version():
    watched = partial(cold_run, sampling=0.1)
    with earlier_version() as earlier:
        sweep = ("-m", "workload=language", rates(LANGUAGE_SWEEP))
        for name in ("Muon", "SOAP"):
            words = (*sweep, f"optimizer={name.lower()}")
            ours, theirs = in_turns(3, partial(watched, *OPTRUN, *words), partial(watched, *earlier, *words))
            work = f"{LANGUAGE_SWEEP} rates of {name} on `workload=language`"
            yield faster(work, ours.seconds, "optrun 0.2", theirs.seconds, 1.9)
            yield share("Its memory", ours.megabytes, "optrun 0.2", theirs.megabytes, 1, "MB")


def nanogpt():
    """Time nanoGPT's recipe. Random text of Tiny Shakespeare's size and vocabulary spares a download."""
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "input.txt")
        text.write_bytes(np.random.default_rng(0).integers(48, 48 + 65, 1_115_394, np.uint8).tobytes())
        ours = cold_run(*OPTRUN, "experiment=published_nanogpt", f"data.path={text}")
        loop = run(sys.executable, str(PEERS / "torch_gpt.py"), str(text))
    yield share("`experiment=published_nanogpt`", ours.seconds, "torch loop", loop.seconds, 1.1)


def beside_a_busy_core():
    def when_shared(*command):
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                os.sched_setaffinity(other.pid, {min(os.sched_getaffinity(0))})
                return cold_run(*command)
            finally:
                other.kill()

    for words in (
        "model.hidden=[512,512] train.batch_size=400 train.steps=1000",
        "workload=language model.width=128 train.steps=400",
        "-m seed=range(16) data.examples=5000",
    ):
        command = (*OPTRUN, *words.split())
        alone, shared = in_turns(3, partial(cold_run, *command), partial(when_shared, *command))
        yield share(f"`{words}`, beside a busy core", shared.seconds, "alone", alone.seconds, 2)


PARTS = {
    "jax": whole_commands,
    "gpt": transformer_step,
    "llama": llama,
    "steps": stacked_steps,
    "lone": lone_step,
    "earlier": against_the_earlier_version,
    "headline": headline,
    "nanogpt": nanogpt,
    "busy": beside_a_busy_core,
}


def table(*parts):
    """Print the rows of these parts, or else of all."""
    rows = (row for name in parts or PARTS for row in PARTS[name]())
    print_table("Work | optrun | Peer | Ratio | Target", rows)
