"""A sweep of the transformer of workload=language, with clipping and AdamW, under jit, vmap and scan.

Usage: jax_gpt.py TRIALS STEPS [CORE]
"""

import os
import sys

if len(sys.argv) > 3:
    os.sched_setaffinity(0, {int(sys.argv[3])})  # before JAX counts the cores

import jax
import optax
from jax import numpy as jnp
from jax_serving import serve

VOCABULARY, WIDTH, DEPTH, HEADS, CONTEXT, BATCH = 27, 32, 2, 2, 32, 16
trials, steps = map(int, sys.argv[1:3])
keys = iter(jax.random.split(jax.random.key(0), 99))
text = jax.random.randint(next(keys), (steps, BATCH, CONTEXT + 1), 0, VOCABULARY)


def matrix(rows, columns):
    return 0.02 * jax.random.normal(next(keys), (rows, columns))


def layer():
    attention = (jnp.ones(WIDTH), matrix(WIDTH, 3 * WIDTH), matrix(WIDTH, WIDTH))
    return attention, (jnp.ones(WIDTH), matrix(WIDTH, 4 * WIDTH), matrix(4 * WIDTH, WIDTH))


def normed(stream, gain):
    return gain * jax.nn.standardize(stream)


def attend(stream, gain, project, write):
    by_head = (normed(stream, gain) @ project).reshape(BATCH, CONTEXT, 3 * HEADS, -1).swapaxes(1, 2)
    queries, addresses, values = jnp.split(by_head, 3, 1)
    scores = queries @ addresses.mT / (WIDTH / HEADS) ** 0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(CONTEXT, dtype=bool), scores, -jnp.inf))
    return (shares @ values).swapaxes(1, 2).reshape(stream.shape) @ write


def batch_loss(model, windows):
    table, places, layers, last_gain = model
    stream = table[windows[:, :-1]] + places
    for attention, (gain, expand, write) in layers:
        stream = stream + attend(stream, *attention)
        stream = stream + jax.nn.gelu(normed(stream, gain) @ expand, approximate=False) @ write
    scores = normed(stream, last_gain) @ table.T
    return optax.softmax_cross_entropy_with_integer_labels(scores, windows[:, 1:]).mean()


first = (matrix(VOCABULARY, WIDTH), matrix(CONTEXT, WIDTH), [layer() for _ in range(DEPTH)], jnp.ones(WIDTH))


def train(lr):
    adamw = optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.cosine_decay_schedule(lr, steps)))

    def update(carried, windows):
        loss, grads = jax.value_and_grad(batch_loss)(carried[0], windows)
        change, state = adamw.update(grads, carried[1], carried[0])
        return (optax.apply_updates(carried[0], change), state), loss

    return jax.lax.scan(update, (first, adamw.init(first)), text)[1]


serve(train, trials)
