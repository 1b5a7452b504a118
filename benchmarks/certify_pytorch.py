"""A WideResNet-16-4 converted by `from_torch`, beside the same module in PyTorch and in ART.

PyTorch must be installed in this interpreter.
"""

import importlib.util
import time

import harness
import jax
import numpy as np
from certify_resnet import ART, INPUTS, TORCH, in_pytorch

import smoothjax as sj
from smoothjax.sampling.streams import Stream

NAME = "WideResNet-16-4"
BLOCK = 160  # The inputs that share a draw when a CPU certifies a data set with this model.


def main() -> None:
    import torch_models

    module, began = torch_models.build(NAME), time.perf_counter()
    model, params = sj.from_torch(module, (32, 32, 3))
    converting, n = time.perf_counter() - began, 10 if sj.devices.on_cpu() else 120
    x = np.random.default_rng(0).random((BLOCK, 32, 32, 3), np.float32)
    g = sj.Smoothed(model, params, 0.25, sj.relative_sigma(params, 0.02))

    def certifier(inputs: int, n: int) -> harness.Case:
        # All inputs share their draws, as they do at any useful n.
        voter, stream = g.voter(x), Stream(jax.random.key(0))
        return lambda: voter.count(stream, x[:inputs], range(n), voter.layout(inputs, n)).sum()

    ours = {f"{size} inputs": certifier(size, n * INPUTS // size) for size in (BLOCK, INPUTS)}
    harness.print_rates(measured := harness.rates(ours | in_pytorch(NAME, n), rounds=5))
    targets: list[harness.Target] = [
        (f"{own} / {name}", measured[own][0] / measured[name][0], ">=", goal)
        for own in ours
        for name, goal in ((TORCH, 0.9), (ART, 1))
        if name in measured
    ]
    harness.print_targets([*targets, ("seconds to convert", converting, "<=", 20)])


if __name__ == "__main__":
    harness.announce("certify_pytorch")
    if importlib.util.find_spec("torch"):
        main()
    else:
        print("PyTorch is not installed in this interpreter, so nothing is measured.")
