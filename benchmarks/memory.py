"""Times a transformer against JAX and against a torch loop, and measures the memory of deep models."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from measure import MNIST1D, OPTRUN, PEERS, in_turns, print_table, run
from steps import jax_step, optrun_step

SWEEP = 16
DEEP_GPT = ("workload=language", "model.layers=12", "model.width=128", "model.heads=4", "data.context=128")
DEEP_MLP = ("data=blobs", f"model.hidden={[256] * 144}".replace(" ", ""))
DEEP_CNN = (*MNIST1D, "model=cnn", "model.stride=1", f"model.channels={[32] * 16}".replace(" ", ""))
MEMORY_CASES = (
    ("GPT, 12 layers of 128, context 128", DEEP_GPT, 64),
    ("MLP, 144 layers of 256", DEEP_MLP, 3600),
    ("CNN, 16 layers of 32", DEEP_CNN, 1800),
)


def against_jax():
    with ExitStack() as stack:
        peers = [jax_step(stack, ["jax_gpt.py"], SWEEP, 100, is_pinned) for is_pinned in (False, True)]
        ours, *theirs = in_turns(5, optrun_step(["workload=language"], SWEEP, 400), *peers)
    peer_cells = [f"{seconds * 1e3:.2f} ({seconds / ours:.2f}×)" for seconds in theirs]
    row = [str(SWEEP), f"{ours * 1e3:.2f}", *peer_cells]
    print_table("Trials | optrun, ms | JAX | JAX, pinned", [row])


def against_a_loop():
    """Time nanoGPT's recipe. Random text of Tiny Shakespeare's size and vocabulary spares a download."""
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "input.txt")
        text.write_bytes(np.random.default_rng(0).integers(48, 48 + 65, 1_115_394, np.uint8).tobytes())
        ours, theirs = in_turns(
            3,
            lambda: run(*OPTRUN, "experiment=published_nanogpt", f"data.path={text}").seconds,
            lambda: run(sys.executable, str(PEERS / "torch_gpt.py"), str(text)).seconds,
        )
    print_table("optrun | torch loop | Ratio", [[f"{ours:.1f} s", f"{theirs:.1f} s", f"{ours / theirs:.2f}"]])


def memory():
    def row(name, task, batch):
        command = (*OPTRUN, *task, "train.steps=8", "train.eval_examples=16", f"train.batch_size={batch}")
        in_eighths = (f"train.batch_size={batch // 8}", "train.accumulate=8")
        ways = ((), ("train.recompute=true",), in_eighths)
        plain, *saving = (run(*command, *way, sampling=0.02) for way in ways)
        shares = [
            f"{cost.megabytes / plain.megabytes:.0%}, in {cost.seconds / plain.seconds:.2f}× the time"
            for cost in saving
        ]
        return [name, str(batch), f"{plain.megabytes:,.0f} MB", *shares]

    print_table(
        "Model | Batch | Memory | Recomputing | Accumulating 8", (row(*case) for case in MEMORY_CASES)
    )
