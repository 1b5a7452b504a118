"""Runs PyTorch's baselines for `harness.pytorch`, in any interpreter that has PyTorch.

Each line of input names a case of `torch_models`. The answer is the work that one run of it did.
"""

import functools
import importlib.util
import json
import sys
import warnings
from typing import Any

import torch
import torch_models


@functools.cache
def case(request: str) -> Any:
    kind, model, *arguments = json.loads(request)
    return getattr(torch_models, kind)(torch_models.build(model), *arguments)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="art")
    has_art = importlib.util.find_spec("art") is not None
    print(json.dumps({"version": torch.__version__, "art": has_art}), flush=True)
    for line in sys.stdin:
        # On a GPU, we vote at full precision and train in TF32. So does PyTorch here.
        tf32 = json.loads(line)[0] == "training"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        print(case(line)(), flush=True)
