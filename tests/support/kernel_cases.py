"""Random models and batches for the native kernels, and what torch makes of them in float64."""

import random
from dataclasses import dataclass
from itertools import product
from typing import get_args

import torch

from optrun._models import architecture
from optrun._models.gpt import GPT
from optrun._models.sequential import Sequential
from optrun._models.transformer import Mlp, Norm, Positions, Transformer
from optrun._native.binding import Kernel
from optrun._problems.losses import find_loss

ACTIVATIONS = get_args(architecture.Activation)
BLOCKS = [
    {"norm": norm, "positions": positions, "mlp": mlp, "qk_norm": qk_norm}
    for norm, positions, mlp, qk_norm in product(
        get_args(Norm), get_args(Positions), get_args(Mlp), (False, True)
    )
]
# On each side of every vector width, of a tile, and of a block of the inner axis.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 48, 63, 65, 100, 127, 129, 260)


@dataclass
class Case:
    model: object  # a list of layers, or a Transformer
    loss: str
    weights: dict
    drawn: torch.Tensor  # [trials or 1, examples, numbers]
    split: tuple = ()  # the inputs, and the labels or targets

    @property
    def is_gpt(self):
        return isinstance(self.model, Transformer)

    @property
    def share(self):
        return 1 / (self.drawn.shape[1] * (self.model.context if self.is_gpt else 1))


@dataclass
class Result:
    losses: torch.Tensor
    grads: dict
    scores: torch.Tensor  # [2, trials]: the loss and the hits on the first trial's examples


def _weights(shapes, trials, generator):
    """Return weights under which every layer's outputs have about unit size."""

    def tensor(shape):
        noise = torch.randn(trials, *shape, generator=generator)
        return noise / shape[1] ** 0.5 if len(shape) == 2 else 0.7 + noise / 3

    return {name: tensor(shape) for name, shape in shapes.items()}


def mlp_case(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    features, outputs, examples = rng.choices(SIZES, k=3)
    hidden = rng.choices(SIZES, k=seed % 4)
    base_width = 2 * hidden[0] if hidden and seed % 5 == 0 else None
    model = architecture.mlp((features,), outputs, hidden, ACTIVATIONS[seed % len(ACTIVATIONS)], base_width)
    task, trials, rows = ("cross_entropy", "mse", "regression")[seed % 3], rng.randint(1, 3), 50
    x = torch.randn(rows, features, generator=generator)
    if task == "regression":
        y = torch.randn(rows, outputs, generator=generator)
    else:
        y = torch.randint(outputs, (rows,), generator=generator)
    weights = _weights(architecture.size_of(model, False).tensors, trials, generator)
    drawn = torch.randint(rows, (rng.choice([1, trials]), examples, 1), generator=generator)
    return Case(model, task.replace("regression", "mse"), weights, drawn, (x, y))


def gpt_case(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    # A norm over two or three numbers is too ill-conditioned to compare float32 with float64.
    heads, head_width = rng.randint(1, 3), rng.choice([4, 5, 7, 8, 11, 16, 17, 35])
    context, vocabulary, trials = rng.choice(SIZES[:-1]), rng.choice(SIZES[1:]), rng.randint(1, 2)
    options = BLOCKS[seed % len(BLOCKS)] | {"tie_embeddings": rng.random() < 0.5}
    if options["positions"] == "rope":
        head_width += head_width % 2
    if seed % 4 == 3:
        options |= {"base_width": 3 * heads, "output_scale": 1.5}
    model = Transformer((context,), vocabulary, rng.randint(1, 3), heads * head_width, heads, **options)
    shape = (rng.choice([1, trials]), rng.randint(1, 3), context + 1)
    drawn = torch.randint(vocabulary, shape, generator=generator)
    loss = "mse" if seed % 5 == 4 else "cross_entropy"
    return Case(model, loss, _weights(model.shapes(), trials, generator), drawn)


def random_cases():
    """Return cases that cross every activation with every loss and depth, and every option of the GPT."""
    return [*map(mlp_case, range(84)), *map(gpt_case, range(2 * len(BLOCKS)))]


def by_torch(case, dtype=torch.float64):
    model = (GPT if case.is_gpt else Sequential)(case.model, False)
    weights, loss = {name: w.to(dtype) for name, w in case.weights.items()}, find_loss(case.loss)
    if case.is_gpt:
        x, y = case.drawn[..., :-1], case.drawn[..., 1:].flatten(1)
    else:
        x, y = (part[case.drawn[..., 0]] for part in case.split)
        x, y = x.to(dtype), y.to(dtype) if y.is_floating_point() else y
    losses, grads = model.gradients(weights, x, lambda outputs: loss(outputs, y))
    outputs = model.predict(weights, x[:1])
    hits = torch.zeros_like(losses) if y.is_floating_point() else (outputs.argmax(1) == y[:1]).sum(1)
    return Result(losses, grads, torch.stack([loss(outputs, y[:1]), hits]))


def by_kernel(case, library):
    kernel, drawn = Kernel(library, case.model, case.loss), case.drawn.flatten(1)
    grads = {name: torch.full_like(w, torch.nan) for name, w in case.weights.items()}
    weights, examples = kernel.table(case.weights), kernel.examples(*case.split)
    # Evaluating first leaves the scratch used, as it is in training.
    scores = kernel.evaluate(weights, examples, drawn[:1], case.share)
    return Result(kernel.gradients(weights, examples, drawn, case.share, kernel.table(grads)), grads, scores)


def assert_agree(found, expected, label):
    """Allow float32's rounding, relative to the largest element of each gradient."""

    def check(actual, wanted, what, floor=1e-7):
        tolerance = 1e-4 * wanted.abs().max() + floor
        assert (actual.double() - wanted).abs().max() <= tolerance, f"{what} of {label}"

    check(found.losses, expected.losses, "loss")
    check(found.scores[0], expected.scores[0], "evaluated loss")
    assert found.scores[1].tolist() == expected.scores[1].tolist(), f"hits of {label}"
    for name, grad in expected.grads.items():
        check(found.grads[name], grad, name)


def out_of_range_cases():
    """Return cases with one row number, label or token just or far beyond its limits."""
    cases = []
    for kind in ("row", "label", "token", "last token"):
        for wrong in ("limit", -1, 2**32, -(2**63)):
            case = gpt_case(1) if "token" in kind else mlp_case(3)
            if kind == "label":
                limit, numbers, place = case.model[-1].weight[0], case.split[1], case.drawn[0, -1, 0]
            else:
                limit = case.model.outputs if case.is_gpt else len(case.split[0])
                numbers, place = case.drawn[0].view(-1), 0 if kind == "token" else -1
            numbers[place] = limit if wrong == "limit" else wrong
            cases.append(case)
    return cases
