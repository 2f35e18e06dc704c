"""How the benchmark drives a JAX peer, so that its compiling is not timed."""

import sys
import time

import jax


def serve(train, trials):
    """Compile a sweep of `train(lr)` and print a line. Then print a sweep's seconds for each line read."""
    rates = jax.numpy.logspace(-4, -2, trials)
    sweep = jax.jit(jax.vmap(train)).lower(rates).compile()
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        sweep(rates).block_until_ready()
        print(time.perf_counter() - start, flush=True)
