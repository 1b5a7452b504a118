"""One device against four, and against two processes on loopback."""

import socket

import jax
import numpy as np
import pytest
from support import finish, rows_without_time, start

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

# No count here divides by 2 or 4. With one plain SGD step, equal weights mean equal gradients.
SCRIPT = """
import sys
import jax, numpy as np
import smoothjax as sj

out, saved, port, rank = sys.argv[1:]
if port != "0":
    sj.devices.initialize(f"127.0.0.1:{port}", 2, int(rank))
key, data = jax.random.key(0), sj.data.load_dataset("digits").subset(slice(39))
recipe = sj.training.Recipe(0.25, "5%", epochs=1, learning_rate=1.0, momentum=0, penalty_weight=0.1)
sj.train(key, sj.models.MLP((8,)), data, recipe, out=f"{out}/step")
longer = recipe.replace(epochs=2, batch_size=13, learning_rate=0.1, objective="consistency")
sj.train(key, sj.models.MLP((8,)), data, longer, out=f"{out}/run", checkpoint_seconds=0)
sj.devices.memory_bytes = lambda: 0  # Stream the batches.
sj.train(key, sj.models.MLP((8,)), data, longer, out=f"{out}/streamed")
model, params, _ = sj.load_model(saved)
for name, options in {"dense": {}, "shared": {"sampler": "shared"}, "at": {"radius": 0.3}}.items():
    sj.certify_dataset(
        key, model, params, data, f"{out}/{name}.tsv", sigma=0.25, weight_sigma=0.05, n=1001,
        **options,
    )
print("devices:", jax.device_count())
"""


@pytest.fixture(scope="module")
def alone(saved_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # As for the runs compared with it.
        assert "devices: 1" in finish(start("-c", SCRIPT, out, saved_model, 0, 0))
    return out


def assert_same_results(a, b):
    for name in ("dense", "shared", "at"):
        assert rows_without_time(a / f"{name}.tsv") == rows_without_time(b / f"{name}.tsv")
    for name in ("step", "run", "streamed"):  # Saved on several devices, opened here on one.
        pair = (sj.load_model(folder / name)[1] for folder in (a, b))
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), *pair)


def test_four_devices(alone, saved_model, tmp_path):
    assert "devices: 4" in finish(start("-c", SCRIPT, tmp_path, saved_model, 0, 0, devices=4))
    assert_same_results(alone, tmp_path)


def test_two_processes(alone, saved_model, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [
        start("-c", SCRIPT, tmp_path, saved_model, port, rank, devices=2) for rank in (0, 1)
    ]
    try:
        assert all("devices: 4" in finish(process) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert_same_results(alone, tmp_path)
