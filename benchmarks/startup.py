"""How long `smoothjax --help` takes to answer."""

import subprocess
import sys

import harness


def ask() -> float:
    subprocess.run([sys.executable, "-m", "smoothjax", "--help"], check=True, capture_output=True)
    return 1


if __name__ == "__main__":
    seconds = 1 / harness.rates({"help": ask})["help"][0]
    harness.print_targets([("seconds for --help", seconds, "<=", 1)])
