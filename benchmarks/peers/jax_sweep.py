"""AdamW with a cosine in optax, under jit, vmap and scan. It keeps each loss, but writes and draws nothing.

Usage: jax_sweep.py WIDTHS BATCH VALIDATIONS TRIALS STEPS [CORE]
"""

import os
import sys
from itertools import pairwise

if len(sys.argv) > 6:
    os.sched_setaffinity(0, {int(sys.argv[6])})  # before JAX counts the cores

import jax
import numpy as np
import optax
from jax_serving import serve

TRAIN, VALIDATION = 3600, 400
widths = [int(width) for width in sys.argv[1].split(",")]
batch, validations, trials, steps = map(int, sys.argv[2:6])
# NumPy draws these, since JAX would compile a kernel for each.
rng = np.random.default_rng(0)
inputs = jax.device_put(rng.standard_normal((TRAIN + VALIDATION, widths[0]), np.float32))
labels = jax.device_put(rng.integers(widths[-1], size=len(inputs), dtype=np.int32))
order = jax.device_put(rng.integers(TRAIN, size=(validations, steps // validations, batch), dtype=np.int32))
first_layers = [
    (0.05 * rng.standard_normal(sizes, np.float32), np.zeros(sizes[1], np.float32))
    for sizes in pairwise(widths)
]


def loss_on(layers, rows):
    h = inputs[rows]
    for index, (weight, bias) in enumerate(layers):
        h = (jax.nn.relu(h) if index else h) @ weight + bias
    return optax.softmax_cross_entropy_with_integer_labels(h, labels[rows]).mean()


def train(lr):
    adamw = optax.adamw(optax.cosine_decay_schedule(lr, steps))

    def update(carried, rows):
        loss, grads = jax.value_and_grad(loss_on)(carried[0], rows)
        change, state = adamw.update(grads, carried[1], carried[0])
        return (optax.apply_updates(carried[0], change), state), loss

    def update_and_validate(carried, batches):
        carried, losses = jax.lax.scan(update, carried, batches)
        return carried, (losses, loss_on(carried[0], slice(TRAIN, None)))

    return jax.lax.scan(update_and_validate, (first_layers, adamw.init(first_layers)), order)[1]


serve(train, trials)
