"""How the benchmark drives a JAX peer, so that its compiling can be left out of the time."""

import sys
import time

import jax
import numpy as np


def serve(train, trials):
    """Compile a sweep of `train(lr)` and print a line. Then print a sweep's seconds for each line read."""
    rates = np.logspace(-4, -2, trials, dtype=np.float32)
    sweep = jax.jit(jax.vmap(train)).lower(rates).compile()
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        jax.block_until_ready(sweep(rates))
        print(time.perf_counter() - start, flush=True)
