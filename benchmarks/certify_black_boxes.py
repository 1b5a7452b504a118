"""Models that run outside JAX, beside the same models without noise and without smoothjax.

The ONNX and PyTorch cases need PyTorch in this interpreter.
"""

import functools
import importlib.util
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import jax
import numpy as np
from sklearn.ensemble import GradientBoostingClassifier

import smoothjax as sj

RNG = np.random.default_rng(0)


def compare(
    name: str, model: Any, alone: Callable[[Any], Any], x: np.ndarray, n: int, batches: list[int]
) -> float:
    """Votes on `x`, over the best rate that `alone` reaches at any of these batch sizes."""

    def plain(size: int) -> harness.Case:
        batch = RNG.random((size, *x.shape[1:]), np.float32)
        batch = np.ascontiguousarray(batch.transpose(0, 3, 1, 2)) if x.ndim == 4 else batch
        return lambda: sum(len(alone(batch)) for _ in range(-(-len(x) * n // size)))

    g, (size, baseline) = (
        sj.Smoothed(model, None, 0.25),
        harness.fastest({b: plain(b) for b in batches}),
    )
    cases = {
        f"{name}, votes": lambda: float(g.sample_votes(jax.random.key(0), x, n).sum()),
        f"{name}, alone at batch {size}": baseline,
    }
    harness.print_rates(measured := harness.rates(cases, rounds=4))
    votes, passes = (rate for rate, _ in measured.values())
    return votes / passes


def boosting() -> list[harness.Target]:
    x = RNG.random((2000, 30), np.float32)
    model = GradientBoostingClassifier(random_state=0).fit(x, x[:, :9].sum(1) > 4.5)
    ratio = compare("Gradient boosting", model, model.predict, x[:200], 5000, [10**4, 10**5, 10**6])
    return [("Gradient boosting / its own predict", ratio, ">=", 0.8)]


def onnx_resnet() -> list[harness.Target]:
    import onnxruntime
    import torch
    import torch_models

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, example = str(Path(folder) / "model.onnx"), torch.zeros(1, 3, 32, 32)
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(torch_models.build("ResNet-20").cpu(), example, path, **options)
        model, session = sj.load_model(path)[0], onnxruntime.InferenceSession(path)
    x = RNG.random((64, 32, 32, 3), np.float32)
    ratio = compare(
        "ONNX ResNet-20", model, lambda x: session.run(None, {"x": x})[0], x, 30, [4, 16, 64, 256]
    )
    return [("ONNX ResNet-20 / ONNX Runtime", ratio, ">=", 0.9)]


def pytorch_resnet() -> list[harness.Target]:
    import torch
    import torch_models

    module, x = torch_models.build("ResNet-50"), RNG.random((16, 224, 224, 3), np.float32)

    def alone(x: np.ndarray) -> Any:
        with torch.inference_mode():
            return module(torch.from_numpy(x).to(torch_models.DEVICE)).cpu()

    batch = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    one_pass = min(harness.timed(functools.partial(alone, batch))[1] for _ in range(3))
    began = time.perf_counter()
    sj.sample_votes(jax.random.key(0), module, None, x, 0.25, n=1)
    first = time.perf_counter() - began
    print(
        f"A pass over {len(x)} images takes {one_pass:.2f} s, and their first vote {first:.2f} s.\n"
    )
    ratio = compare("PyTorch ResNet-50", module, alone, x, 2, [1, 4, 16])
    return [
        ("PyTorch ResNet-50 / PyTorch", ratio, ">=", 0.9),
        ("its first vote, in forward passes", first / one_pass, "<=", 5),
    ]


if __name__ == "__main__":
    harness.announce("certify_black_boxes")
    with_pytorch = [pytorch_resnet, onnx_resnet] if importlib.util.find_spec("torch") else []
    harness.print_targets([target for case in (*with_pytorch, boosting) for target in case()])
