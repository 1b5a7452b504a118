"""An exported file beside `Smoothed.predict`, and the denoiser `photos` beside a ResNet-50."""

import harness
import jax
import numpy as np

import smoothjax as sj
from smoothjax import adapters
from smoothjax.adapters.in_jax import on_host

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def exported(name: str, inputs: int, n: int) -> harness.Target:
    model, params, info = sj.load_model(f"pretrained:{name}")
    g = sj.Smoothed(model, params, info["sigma"], info["weight_sigma"])
    x = RNG.random((inputs, *info["input_shape"]), np.float32)
    program = jax.export.deserialize(g.export(x.shape[1:], n).serialize())
    cases: dict[str, harness.Case] = {
        f"{name}, exported": lambda: n * len(np.asarray(program.call(jax.random.key_data(KEY), x))),
        f"{name}, predict": lambda: n * len(g.predict(KEY, x, n)),
    }
    harness.print_rates(measured := harness.rates(cases, rounds=4))
    served, own = (rate for rate, _ in measured.values())
    return f"{name}, {inputs} inputs: exported / predict", served / own, ">=", 0.8


def denoiser() -> harness.Target:
    x, resnet = RNG.random((16, 224, 224, 3), np.float32), sj.models.ResNet50()
    classify = on_host(adapters.adapt(resnet, jax.jit(resnet.init)(KEY, x[:1])))
    denoise = on_host(sj.load_denoiser("pretrained:photos").at(0.5, x.shape[1:]))
    cases = {"photos": lambda: len(denoise(x)), "ResNet-50": lambda: len(classify(x))}
    harness.print_rates(measured := harness.rates(cases, rounds=4), "images/s")
    return "time of photos / ResNet-50", measured["ResNet-50"][0] / measured["photos"][0], "<=", 0.5


if __name__ == "__main__":
    harness.announce("serve")
    cases = (
        ("mnist-mlp", 64, 10_000),
        ("mnist-mlp", 1, 100_000),
        ("mnist", 64, 300),
        ("cifar10", 32, 100),
    )
    harness.print_targets([*(exported(*case) for case in cases), denoiser()])
