"""AdamW with a cosine in optax, under jit, vmap and scan.

Usage: jax_sweep.py WIDTHS BATCH TRIALS STEPS [CORE]
"""

import os
import sys
from itertools import pairwise

if len(sys.argv) > 5:
    os.sched_setaffinity(0, {int(sys.argv[5])})  # before JAX counts the cores

import jax
import optax
from jax_serving import serve

widths = [int(each) for each in sys.argv[1].split(",")]
batch, trials, steps = map(int, sys.argv[2:5])
keys = jax.random.split(jax.random.key(0), 4)
inputs = jax.random.normal(keys[0], (4000, widths[0]))
labels = jax.random.randint(keys[1], (4000,), 0, widths[-1])
order = jax.random.randint(keys[2], (steps, batch), 0, 4000)


def batch_loss(layers, rows):
    h = inputs[rows]
    for index, (weight, bias) in enumerate(layers):
        h = (jax.nn.relu(h) if index else h) @ weight + bias
    return optax.softmax_cross_entropy_with_integer_labels(h, labels[rows]).mean()


def train(lr):
    layers = [
        (0.05 * jax.random.normal(keys[3], sizes), jax.numpy.zeros(sizes[1])) for sizes in pairwise(widths)
    ]
    adamw = optax.adamw(optax.cosine_decay_schedule(lr, steps))

    def update(carried, rows):
        loss, grads = jax.value_and_grad(batch_loss)(carried[0], rows)
        change, state = adamw.update(grads, carried[1], carried[0])
        return (optax.apply_updates(carried[0], change), state), loss

    return jax.lax.scan(update, (layers, adamw.init(layers)), order)[1]


serve(train, trials)
