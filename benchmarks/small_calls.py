"""One prediction with a user's own MLP, against the same votes jitted by hand."""

import time

import flax.linen as nn
import harness
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np

import smoothjax as sj

VOTES, SIGMA, WEIGHT_SIGMA, CALLS = 100, 0.25, 0.03, 30


def main() -> None:
    harness.announce("small_calls")
    model = nn.Sequential(
        [*(part for _ in range(3) for part in (nn.Dense(32), nn.relu)), nn.Dense(10)]
    )
    key, x = jax.random.key(0), np.random.default_rng(0).random((1, 784), np.float32)
    params = model.init(key, x)

    @jax.jit
    def by_hand(key: jax.Array, params: dict, x: jax.Array) -> jax.Array:
        flat, unravel = jax.flatten_util.ravel_pytree(params)

        def vote(key: jax.Array) -> jax.Array:
            u, v = map(jax.random.normal, jax.random.split(key), (flat.shape, x.shape))
            return jnp.argmax(model.apply(unravel(flat + WEIGHT_SIGMA * u), x + SIGMA * v))

        return jnp.bincount(jax.vmap(vote)(jax.random.split(key, VOTES)), length=10)

    g = sj.Smoothed(model, params, SIGMA, WEIGHT_SIGMA)
    calls = {
        "jitted by hand": lambda: by_hand(key, params, x),
        "Smoothed.predict": lambda: g.predict(key, x, VOTES),
        "sj.predict": lambda: sj.predict(key, model, params, x, SIGMA, WEIGHT_SIGMA, VOTES),
    }
    measured = harness.rates(
        {name: harness.repeated(call, 1, CALLS) for name, call in calls.items()}, 4
    )
    for name, (rate, _) in measured.items():
        print(f"{name}: {1000 / rate:.1f} ms a call")

    ours = sj.models.MLP()
    arguments = key, ours, ours.init(key, x), x, SIGMA, WEIGHT_SIGMA
    sj.certify(*arguments, n=1000)
    began, used = time.perf_counter(), time.process_time()
    for _ in range(CALLS):
        sj.certify(*arguments, n=1000)
        time.sleep(0.1)  # Threads that spin after a call show up here.
    cpu, wall = time.process_time() - used, time.perf_counter() - began - 0.1 * CALLS
    print(f"certify, MLP: {1000 * wall / CALLS:.1f} ms, {1000 * cpu / CALLS:.1f} ms of CPU\n")
    ratio = measured["jitted by hand"][0] / measured["Smoothed.predict"][0]
    harness.print_targets(
        [
            ("time of Smoothed.predict / jitted by hand", ratio, "<=", 2),
            ("CPU time of one certify / its wall time", cpu / wall, "<=", 2),
        ]
    )


if __name__ == "__main__":
    main()
