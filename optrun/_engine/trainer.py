"""Trains a stack segment by segment: schedules, batches, evaluation, log rows and final results.

The configuration alone fixes where segments end. Anything that could change rounding, such as dropping
a diverged trial, happens only there, so it does not matter where training is paused.
"""

import io
import math
import platform
import time
from functools import cache
from typing import Any

import numpy as np
import torch

from optrun import _presets
from optrun._config.timing import schedule_of, timing_of
from optrun._data.dataset import Dataset
from optrun._engine import batches, devices, pickles
from optrun._engine.flat import FLAT, FlatModel, can_flatten
from optrun._engine.foreign import ForeignTrial
from optrun._engine.protocol import Job, Outcome, Progress
from optrun._engine.replay import TabledStep
from optrun._engine.stack import Stack, stack_weights
from optrun._models.architecture import layers_of, size_of
from optrun._models.module import UserModule
from optrun._models.stacked import Model, Sequential, Weights
from optrun._results.log import format_rows
from optrun._rules import find_rule
from optrun._version import VERSION


@cache
def _versions() -> dict[str, str]:
    return {
        "optrun": VERSION,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
    }


class Trainer:
    def __init__(self, job: Job, data: Dataset) -> None:
        self.plan, self.data, self.progress = job.stack, data, Progress()
        self.configs = dict(zip(job.stack.trials, job.configs, strict=True))
        self.config, train = job.configs[0], job.configs[0]["train"]
        self.timing, self.device = timing_of(train, len(data.train.y)), devices.resolve(self.config["device"])
        self.splits = {
            name: batches.to_device(split, self.device, getattr(torch, train["precision"]))
            for name, split in (("train", data.train), ("val", data.val), ("test", data.test))
            if split
        }
        self.size = size = size_of(self.config["model"], data.shape, data.outputs)
        self.rule = find_rule(self.config["optimizer"]["_target_"])
        self.schedules = {trial: schedule_of(config, self.timing) for trial, config in self.configs.items()}
        self.batch = train["batch_size"] * train["accumulate"]
        self.capacity = min(512, max(1, 2**17 // self.batch))
        self.segment = min(
            self.capacity, max(1, 2**30 // max(1, size.products * self.batch * len(self.configs)))
        )
        self.eval_chunk = min(4096, max(self.batch, 2**20 // max(1, size.activations * len(self.configs))))

        self.step, self.live, self.compile = 0, list(self.configs), job.stack.compile
        self.seconds = dict.fromkeys(self.configs, 0.0)
        state = self._restore(job.checkpoint) if job.checkpoint else None
        self.model = self._model(state)
        self._build_stack(state)

    def _model(self, state: dict[str, Any] | None) -> Model:
        node, data = self.config["model"], self.data
        if _presets.is_import_path(node["_target_"]):
            return UserModule(node, data.shape, data.outputs, self.config["train"]["batch_size"])
        model = Sequential(layers_of(node, data.shape, data.outputs))
        if state:  # which may come from another device, so it decides
            return FlatModel(model) if FLAT in state.get("weights", ()) else model
        is_eager = self.plan.compile == "no" and self.device.type == "cpu"
        elements = self.size.parameters * len(self.configs)
        if is_eager and self.rule and can_flatten(self.rule, self.config["optimizer"], elements):
            return FlatModel(model)
        return model

    def _build_stack(self, state: dict[str, Any] | None) -> None:
        configs, examples = [self.configs[trial] for trial in self.live], self.splits["train"]
        weights = (state or {}).get("weights")
        weights = weights or stack_weights(
            self.model, [each["seed"] for each in configs], self.device, examples[0].dtype
        )
        self.stack: Stack | ForeignTrial
        self.tabled: TabledStep | None = None
        if self.rule is None:
            self.stack = ForeignTrial(self.model, configs[0], weights, examples)
            if state:
                self.stack.restore(state)
            return
        self.stack = Stack(self.rule, self.model, configs, weights, examples)
        if state:
            self.stack.buffers = state["buffers"]
        is_graphed = self.device.type == "cuda" and self.config["train"]["compile"] is not False
        if self.compile != "no" or (is_graphed and isinstance(self.model, Sequential)):
            self.tabled = TabledStep(
                self.stack, self.plan, self.config["model"], self.capacity, self.batch, self.size.products
            )

    def checkpoint(self) -> bytes:
        plateaus = {trial: each.plateau.state() for trial, each in self.schedules.items() if each.plateau}
        position = {"step": self.step, "live": self.live, "compile": self.compile, "seconds": self.seconds}
        return _to_bytes(position | {"plateaus": plateaus, "stack": self.stack.state(range(len(self.live)))})

    def _restore(self, checkpoint: bytes) -> dict[str, Any]:
        saved = torch.load(
            io.BytesIO(checkpoint), self.device, None if self.rule else pickles, weights_only=bool(self.rule)
        )
        self.step, self.live, self.compile, self.seconds = (
            saved[key] for key in ("step", "live", "compile", "seconds")
        )
        for trial, schedule in self.schedules.items():
            if schedule.plateau:
                schedule.plateau.restore(saved["plateaus"][trial])
        return saved["stack"]

    def run_segment(self) -> None:
        began, start, timing = time.perf_counter(), self.step, self.timing
        periods = (self.segment, timing.eval_every, timing.checkpoint_every or timing.steps)
        stop = min(timing.steps, *((start // period + 1) * period for period in periods)) if start else 1
        rates = [self.schedules[trial].rates(start, stop) for trial in self.live]
        measures = self._train(start, stop, np.array(rates).T)
        self.step = stop
        is_evaluated = timing.is_evaluated(stop - 1)
        weights = self.stack.evaluated_weights(stop) if is_evaluated else {}
        scores = self._scores(
            weights, ("val", "train", "test") if stop == timing.steps else ("val",) * is_evaluated
        )
        is_finite, share = np.isfinite(measures[:, 0]), (time.perf_counter() - began) / len(self.live)
        for position, trial in enumerate(self.live):
            self.seconds[trial] += share
            last = stop - 1 if is_finite[:, position].all() else start + int(is_finite[:, position].argmin())
            score = (
                {name: values[position] for name, values in scores.items()}
                if is_finite[:, position].all()
                else {}
            )
            has_diverged = not is_finite[:, position].all() or not all(
                math.isfinite(x or 0) for x in score.values()
            )
            steps = range(start + -start % timing.log_every, last + 1, timing.log_every)
            extra = [last] if (is_evaluated or has_diverged) and last not in steps else []
            rows = format_rows([*steps, *extra], start, rates[position], measures[:, :, position], score)
            self.progress.rows[trial] = self.progress.rows.get(trial, "") + rows
            if has_diverged:
                self._end(trial, "diverged", last + 1, {}, None)
            elif stop == timing.steps:
                self._end(
                    trial, "completed", stop, score, {name: each[position] for name, each in weights.items()}
                )
            elif is_evaluated and self.schedules[trial].plateau:
                observed = score | {"train_loss": measures[-1, 0, position]}
                self.schedules[trial].observe(last, observed[self.configs[trial]["scheduler"]["monitor"]])
        self._drop_ended()

    def _train(self, start: int, stop: int, rates: np.ndarray) -> np.ndarray:
        train = self.config["train"]
        seeds = [self.configs[trial]["seed"] for trial in self.live][: 1 if self.plan.shared_batch else None]
        orders = {
            seed: batches.batch_rows(self.data, seed, train["batch_size"], train["accumulate"], start, stop)
            for seed in set(seeds)
        }
        rows = np.stack([orders[seed] for seed in seeds], 1)
        if self.rule is None or isinstance(self.model, UserModule):
            # The user's code may draw from torch's own generator, for dropout or for noise.
            torch.manual_seed(int(np.random.SeedSequence([seeds[0], start]).generate_state(1)[0]))
        return (self.tabled or self.stack).train(start, rows, rates)

    def _scores(self, weights: Weights, splits: tuple[str, ...]) -> dict[str, list[Any]]:
        scores: dict[str, list[Any]] = {}
        for name in (each for each in splits if each in self.splits):
            loss, accuracy = batches.evaluate(self.model, weights, self.splits[name], self.eval_chunk)
            scores |= {f"{name}_loss": loss, f"{name}_accuracy": accuracy}
        scores.pop("train_accuracy", None)
        return scores

    def _end(
        self, trial: int, status: str, steps: int, score: dict[str, Any], weights: Weights | None
    ) -> None:
        summary = {
            "status": status,
            "steps": steps,
            **score,
            "seconds": self.seconds[trial],
            "device": str(self.device),
        }
        summary |= {"compiled": self.compile != "no", "versions": _versions()}
        own = weights and self.model.state_dict(
            {name: each.to("cpu", copy=True) for name, each in weights.items()}
        )
        self.progress.outcomes[trial] = Outcome(summary, _to_bytes(own) if own else None)

    def _drop_ended(self) -> None:
        kept = [position for position, trial in enumerate(self.live) if trial not in self.progress.outcomes]
        if len(kept) < len(self.live):
            self.live = [self.live[position] for position in kept]
            if kept:
                self._build_stack(self.stack.state(kept))


def _to_bytes(value: Any) -> bytes:
    torch.save(value, content := io.BytesIO())
    return content.getvalue()
