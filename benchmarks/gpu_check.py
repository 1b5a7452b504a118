"""Checks whatever device JAX finds, and writes one JSON file that names it.

It runs the samplers' exactness tests, a train-save-certify round trip, and the ResNet benchmarks.
A failed test or round trip fails the check. A missed speed target is only recorded.
It needs the dependencies and pytest, and takes smoothjax itself from this checkout.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def python(*arguments: Any) -> str:
    """Run Python in another process, which has the device to itself. Returns what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr)[-4000:])
    return done.stdout


def exactness() -> dict[str, Any]:
    tests = "tests/sampling/test_samplers.py", "tests/backend/test_nan_guards.py"
    return {"pytest": python("-m", "pytest", "-q", *tests).splitlines()[-1]}


def round_trip() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        model, log, command = f"{folder}/model", f"{folder}/log.tsv", ("-m", "smoothjax")
        recipe = ["--sigma", "0.25", "--weight-sigma", "5%", "--epochs", "5", "--batch", "64"]
        python(*command, "train", "digits", "cifar_resnet8", model, *recipe, "--schedule", "cosine")
        python(*command, "certify", "digits", model, 0.25, log, "--N", 200, "--skip", 3)
        (summary,) = json.loads(python(*command, "report", log, "--json", "--radii", 0.25))
    if summary["accuracy"] < 0.8:
        raise RuntimeError(f"The certified accuracy is only {summary['accuracy']:.1%}.")
    return {name: summary[name] for name in ("examples", "accuracy", "acr")}


def benchmarks() -> dict[str, Any]:
    import certify_resnet
    import harness
    import train_convnets

    import smoothjax as sj

    targets = [
        *certify_resnet.measure("ResNet-20", sj.models.CifarResNet(20), 22, 1),
        *certify_resnet.measure("ResNet-110", sj.models.CifarResNet(110), 10, 1),
        *train_convnets.measure("ResNet-20"),
    ]
    harness.print_targets(targets)
    named = {
        what: {"measured": value, "wanted": f"{sign} {goal}"} for what, value, sign, goal in targets
    }
    return {"rates": harness.PRINTED, "targets": named}


def device() -> dict[str, Any]:
    program = "import jax, smoothjax as sj; print(sj.devices.describe(), jax.default_backend(), "
    described, platform, version = python("-c", program + "jax.__version__, sep='|')").split("|")
    return {"device": described, "platform": platform, "jax": version.strip()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.json"))
    out = parser.parse_args().out
    out.parent.mkdir(parents=True, exist_ok=True)
    sys.path.insert(0, str(ROOT))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    steps = exactness, round_trip, benchmarks
    found: dict[str, Any] = device() | {"passed": False}
    for step in steps:
        out.write_text(json.dumps(found, indent=1) + "\n")  # The next step may never end.
        print(f"{step.__name__} ...", flush=True)
        began = time.monotonic()
        try:
            result = {"passed": True} | step()
        except RuntimeError as error:
            print(error, file=sys.stderr)
            result = {"passed": False, "error": str(error)}
        found[step.__name__] = result | {"seconds": round(time.monotonic() - began)}
    found["passed"] = all(found[step.__name__]["passed"] for step in steps)
    out.write_text(json.dumps(found, indent=1) + "\n")
    print(f"{'Passed' if found['passed'] else 'FAILED'} on {found['device']}. Wrote {out}.")
    sys.exit(not found["passed"])


if __name__ == "__main__":
    main()
