"""One prediction with a user's own MLP, against the same votes jitted by hand."""

import functools
import time
from typing import Any

import flax.linen as nn
import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax

import smoothjax as sj

VOTES, SIGMA, WEIGHT_SIGMA, CALLS = 100, 0.25, 0.03, 20
KEY, X = jax.random.key(0), np.random.default_rng(0).random((1, 784), np.float32)


def by_hand(model: Any, weight_sigma: float, batched: bool) -> Any:
    """The votes of one input, as `(key, params, x) -> counts`."""

    def count(key: jax.Array, params: Any, x: jax.Array) -> jax.Array:
        input_key, weight_key = jax.random.split(key)
        noisy = x + SIGMA * jax.random.normal(input_key, (VOTES, *x.shape[1:]))

        def vote(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
            u = optax.tree.random_like(pair[0], params)
            return model.apply(optax.tree.add_scale(params, weight_sigma, u), pair[1])

        pairs = jax.random.split(weight_key, VOTES), noisy
        if not weight_sigma:
            logits = model.apply(params, noisy)
        else:
            logits = jax.vmap(vote)(pairs) if batched else jax.lax.map(vote, pairs)
        return jnp.bincount(logits.argmax(-1), length=10)

    return jax.jit(count)


def compare(weight_sigma: float) -> harness.Target:
    """Print the time of a call in each way. The call by hand gets the faster of two forms."""
    hidden = (part for _ in range(3) for part in (nn.Dense(32), nn.relu))
    model = nn.Sequential([*hidden, nn.Dense(10)])
    params, noise = model.init(KEY, X), (SIGMA, weight_sigma)
    g = sj.Smoothed(model, params, *noise)
    forms = {
        b: functools.partial(by_hand(model, weight_sigma, b), KEY, params, X) for b in (True, False)
    }
    cases = {
        "by hand": harness.fastest({b: harness.repeated(f, 1, CALLS) for b, f in forms.items()})[1],
        "Smoothed.predict": harness.repeated(lambda: g.predict(KEY, X, VOTES), 1, CALLS),
        "sj.predict": harness.repeated(
            lambda: sj.predict(KEY, model, params, X, *noise, VOTES), 1, 5
        ),
    }
    ms = {name: 1000 / rate for name, (rate, _) in harness.rates(cases, 6).items()}
    print(f"weight_sigma {weight_sigma}, ms a call:", *(f"{k} {v:.2f};" for k, v in ms.items()))
    ratio = ms["Smoothed.predict"] / ms["by hand"]
    return f"weight_sigma {weight_sigma}: time of Smoothed.predict / by hand", ratio, "<=", 2


def main() -> None:
    harness.announce("small_calls")
    targets, key, x = [compare(WEIGHT_SIGMA), compare(0)], KEY, X
    ours = sj.models.MLP()
    arguments = key, ours, ours.init(key, x), x, SIGMA, WEIGHT_SIGMA
    sj.certify(*arguments, n=1000)
    began, used = time.perf_counter(), time.process_time()
    for _ in range(CALLS):
        sj.certify(*arguments, n=1000)
        time.sleep(0.1)  # Threads that spin after a call show up here.
    cpu, wall = time.process_time() - used, time.perf_counter() - began - 0.1 * CALLS
    print(f"certify, MLP: {1000 * wall / CALLS:.1f} ms, {1000 * cpu / CALLS:.1f} ms of CPU\n")
    harness.print_targets(
        [*targets, ("CPU time of one certify / its wall time", cpu / wall, "<=", 2)]
    )


if __name__ == "__main__":
    main()
