"""Decides which trials train together, on how many threads, and whether to compile.

The decisions depend on the configuration and the machine, never on timing or on what is cached.
"""

import json
import math
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from optrun import _data, _presets
from optrun._config.timing import timing_of
from optrun._errors import InputError
from optrun._models.architecture import size_of
from optrun._results.plan import StackPlan, Trial
from optrun._rules import find_rule

# The working set of one stack. Eager steps want wider stacks, to share their overhead.
_STACK_BYTES = {"compiled": 4 * 2**20, "eager": 8 * 2**20, "gpu": 2**30}
_WIDEST = 256
# What compiling six tensors must save. A cold build takes about half of this, and the estimates are rough.
_BUILD_SECONDS = 55.0
_STACKED_BUILD_SECONDS = 70.0
# Below this much work, starting worker processes costs more than it saves.
PARALLEL_SECONDS = 3.0


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(available, int(limit)) if limit.isdecimal() and int(limit) else available


@cache
def uses_gpu(device: str) -> bool:
    """Whether `device` means a GPU here. An absent one is an error."""
    # Without a driver there is no need to load torch and ask.
    if device == "cpu" or (
        device == "auto" and not (shutil.which("nvidia-smi") or Path("/dev/kfd").exists())
    ):
        return False
    from optrun._engine.devices import is_present

    if device != "auto" and not is_present(device):
        raise InputError(f"device={device}: this machine has no such device. Use device=cpu or device=auto.")
    return is_present("cuda" if device == "auto" else device)


@dataclass
class _Group:
    """Trials that may share a stack, and a model of their cost in seconds on one core."""

    trials: list[int]
    seeds: list[int]
    steps: int
    bytes_each: int
    compiled_step: float  # for one trial
    eager_step: float
    tensors: int
    stackable: bool
    compilable: bool
    wish: str | bool  # train.compile
    on_gpu: bool

    def width(self, mode: str) -> int:
        return min(_WIDEST, max(1, _STACK_BYTES[mode] // max(1, self.bytes_each))) if self.stackable else 1

    def seconds(self, trials: int, compiled: bool) -> float:
        if compiled:
            return self.steps * (
                trials * self.compiled_step + math.ceil(trials / self.width("compiled")) * 50e-6
            )
        overhead = 100e-6 * max(2, self.tensors)  # of one step of a whole stack
        return self.steps * (trials * self.eager_step + math.ceil(trials / self.width("eager")) * overhead)


def _stack_key(trial: Trial) -> str:
    config = {
        key: value for key, value in trial.config.items() if key not in ("scheduler", "seed", "rank_by")
    }
    if rule := find_rule(config["optimizer"]["_target_"]):
        config["optimizer"] = [config["optimizer"]["_target_"], rule.split(config["optimizer"])[1]]
    return json.dumps(config, sort_keys=True)


def _describe(trials: Sequence[Trial], numbers: list[int], is_local: bool) -> _Group:
    numbers = sorted(numbers, key=lambda number: trials[number].config["seed"])
    config = trials[numbers[0]].config
    train, data = config["train"], _data.load(config["data"])
    size, batch = (
        size_of(config["model"], data.shape, data.outputs),
        train["batch_size"] * train["accumulate"],
    )
    matmuls, elements = size.products * batch * 6 / 80e9, size.parameters + size.activations * batch / 2
    has_rule = find_rule(config["optimizer"]["_target_"]) is not None
    on_gpu = uses_gpu(config["device"]) if is_local else config["device"] not in ("auto", "cpu")
    return _Group(
        trials=numbers,
        seeds=[trials[number].config["seed"] for number in numbers],
        steps=timing_of(train, len(data.train.y)).steps,
        bytes_each=size.bytes_in_training(batch),
        compiled_step=matmuls + elements * 2e-9,
        eager_step=matmuls + elements * 4e-9 + size.parameters * 4e-9,
        tensors=len(size.tensors),
        stackable=has_rule,
        compilable=has_rule and not on_gpu and not _presets.is_import_path(config["model"]["_target_"]),
        wish=train["compile"],
        on_gpu=on_gpu,
    )


def _compile_mode(group: _Group, workers: int, is_local: bool, notes: list[str]) -> str:
    count = len(group.trials)
    per_worker = math.ceil(count / workers)
    saved = group.seconds(per_worker, False) - group.seconds(per_worker, True)
    build = (_STACKED_BUILD_SECONDS if count > workers else _BUILD_SECONDS) * max(1, group.tensors / 6)
    if group.wish is False or (group.wish == "auto" and not (group.compilable and saved > build)):
        return "no"
    if not group.compilable:
        reason = (
            "a GPU replays the step as a CUDA graph"
            if group.on_gpu
            else "only rules and built-in models compile"
        )
        notes.append(f"Some trials are not compiled: {reason}.")
        return "no"
    if is_local and not shutil.which(
        os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    ):
        if group.wish is True:
            raise InputError("train.compile=true: it needs a C++ compiler. Install g++, or name one in CXX.")
        notes.append("No C++ compiler was found, so training is eager. With g++ it would be faster.")
        return "no"
    return "must" if group.wish is True else "try"


def plan_stacks(
    trials: Sequence[Trial], numbers: Sequence[int], is_local: bool
) -> tuple[list[StackPlan], list[str]]:
    """The stacks of the trials with these numbers, and notes for the user."""
    alike: dict[str, list[int]] = {}
    for number in numbers:
        alike.setdefault(_stack_key(trials[number]), []).append(number)
    groups = [_describe(trials, members, is_local) for members in alike.values()]
    total = sum(group.seconds(len(group.trials), False) for group in groups)
    workers = cores() if total > PARALLEL_SECONDS else 1
    stacks, notes = list[StackPlan](), list[str]()
    for group in groups:
        mode, count = _compile_mode(group, workers, is_local, notes), len(group.trials)
        parts = math.ceil(
            count / group.width("gpu" if group.on_gpu else "eager" if mode == "no" else "compiled")
        )
        # Split further until each core that this group deserves has an equal share.
        share = 1 if group.on_gpu else max(1, round(workers * group.seconds(count, False) / total))
        parts = min(count, math.ceil(parts / share) * share)
        cuts = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
        shared = [len(set(group.seeds[cut])) == 1 for cut in cuts]
        # Threads pay only for large products, and only on cores that no other stack needs.
        is_large = group.compiled_step * count / parts > 300e-6
        threads = min(8, max(1, share // parts)) if is_large and is_local else 1
        for cut, is_shared in zip(cuts, shared, strict=True):
            members = group.trials[cut]
            seconds = group.seconds(len(members), mode != "no")
            # Compiled stacks agree on the form of the batch, so that one build serves them all.
            stacks.append(
                StackPlan(
                    members,
                    threads,
                    mode,
                    is_shared if mode == "no" else all(shared),
                    parts == count,
                    seconds,
                )
            )
    return stacks, list(dict.fromkeys(notes))
