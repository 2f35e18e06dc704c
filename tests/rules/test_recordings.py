"""The presets against what the real frameworks computed. See recordings/README.md."""

import json
import os
from pathlib import Path

import pytest
import torch

from optrun import optim, schedules
from tests.support.paths import ROOT

FOLDER = Path(os.environ.get("OPTRUN_RECORDINGS", ROOT / "tests" / "recordings"))
FILES = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))]


def cases(kind):
    return [pytest.param(case, id=case["id"]) for file in FILES for case in file[kind]]


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("optimizers"))
def test_optimizer_matches_its_framework(case):
    dtype = getattr(torch, case["dtype"])
    params = {name: torch.tensor(values, dtype=dtype) for name, values in case["params"].items()}
    optimizer = optim.create(case["preset"], params.items(), **case["options"])
    for step, grads in enumerate(case["grads"], 1):
        if case["lrs"]:
            optimizer.set_lr(case["lrs"][step - 1])
        for name, values in grads.items():
            grad = torch.tensor(values, dtype=dtype)
            params[name].grad = grad.to_sparse(1) if case["sparse"] else grad
        optimizer.step()
        for name, values in case["expected"].get(str(step), {}).items():
            expected = torch.tensor(values, dtype=dtype)
            if dtype == torch.float16:
                last_place = expected.abs().nextafter(torch.tensor(torch.inf, dtype=dtype)) - expected.abs()
                assert ((params[name] - expected).abs() <= last_place).all()
            else:
                torch.testing.assert_close(params[name], expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("case", cases("schedules"))
def test_schedule_matches_its_framework(case):
    rate = schedules.create(case["preset"], **case["options"])
    rates = []
    for step in range(len(case["expected"])):
        rates.append(rate(step))
        if case["metrics"] and step < len(case["metrics"]):
            rate.observe(step, case["metrics"][step])
    assert rates == pytest.approx(case["expected"], rel=1e-9, abs=0)
