"""One device against four, and against two processes on loopback."""

import signal
import socket

import jax
import numpy as np
import pytest
from support import ROOT, finish, rows_without_time, start, wait_for

import smoothjax as sj

pytestmark = [pytest.mark.quick_compile, pytest.mark.slow]

# No count here divides by 2 or 4. With one plain SGD step, equal weights mean equal gradients.
SCRIPT = """
import sys
import jax, numpy as np
import smoothjax as sj
from smoothjax import devices
from smoothjax.backend import parallel

out, saved, port, rank = sys.argv[1:]
if port != "0":
    sj.devices.initialize(f"127.0.0.1:{port}", 2, int(rank))
key, data = jax.random.key(0), sj.data.load_dataset("digits").subset(slice(39))
recipe = sj.training.Recipe(0.25, "5%", epochs=1, learning_rate=1.0, momentum=0, penalty_weight=0.1)
sj.train(key, sj.models.MLP((8,)), data, recipe, out=f"{out}/step")
longer = recipe.replace(epochs=2, batch_size=13, learning_rate=0.1, objective="consistency")
sj.train(key, sj.models.MLP((8,)), data, longer, out=f"{out}/run", checkpoint_seconds=0)
taught = longer.replace(objective="catrs", objective_options={"steps": 1, "teacher": saved})
sj.train(key, sj.models.MLP((8,)), data, taught, out=f"{out}/taught")
images = np.repeat(np.repeat(data.x, 2, 1), 2, 2), data.labels
strided = recipe.replace(learning_rate=0.1, penalty_weight=0)
sj.train(key, sj.models.ConvNet(), images, strided, out=f"{out}/convnet")
devices.memory_bytes = lambda: 0  # Stream the batches.
sj.train(key, sj.models.MLP((8,)), data, longer, out=f"{out}/streamed")
model, params, _ = sj.load_model(saved)
for name, options in {"dense": {}, "shared": {"sampler": "shared"}, "at": {"radius": 0.3}}.items():
    sj.certify_dataset(
        key, model, params, data, f"{out}/{name}.tsv", sigma=0.25, weight_sigma=0.05, n=1001,
        **options,
    )
sj.certify_dataset(
    key, model, params, (np.uint8(255 * data.x), data.labels), f"{out}/discrete.tsv", sigma=0.25,
    weight_sigma=0.05, n=1001, radii=[0.1, 0.3], noise="discrete",
)
g, pairs = sj.Smoothed(lambda w, x: x * w, np.float32([1, 2]), 0.25, 0.1), data.x.reshape(39, 32, 2)
g.run_dataset(sj.procedures.CertifyPositions(0.1, n=101), key, pairs, f"{out}/positions.tsv")
g.run_dataset(sj.procedures.CertifyValues(0.1, n=101), key, pairs, f"{out}/values.tsv")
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
    for name in ("dense", "shared", "at", "discrete", "positions"):
        assert rows_without_time(a / f"{name}.tsv") == rows_without_time(b / f"{name}.tsv")
    ends = (sj.results.read_log(folder / "values.tsv")["upper"] for folder in (a, b))
    np.testing.assert_allclose(*ends, atol=1e-6)
    # These were saved on several devices, and are opened here on one.
    for name in ("step", "run", "taught", "convnet", "streamed"):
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


EMPTY = """
import jax, jax.numpy as jnp, numpy as np
import smoothjax as sj
from smoothjax import devices
from smoothjax.backend import parallel

key, x, nothing = jax.random.key(0), np.eye(2, dtype=np.float32), jnp.zeros((2, 0))

def passed_on(own, common):
    return common[0], nothing, parallel.total(jnp.concatenate([own, *common]))

rows = np.zeros((jax.device_count(), 0), np.float32)
*empty, total = parallel.on_devices(passed_on)(rows, (rows[0], np.ones(1)))
assert [a.shape for a in empty] == [(0,), (2, 0)] and total.tolist() == [jax.device_count()]

def model(params, x):
    return x @ jnp.concatenate([params["w"], params["none"], nothing], 1)

params, recipe = {"w": x, "none": nothing}, sj.training.Recipe(0.1, epochs=1)
print(*sj.sample_votes(key, lambda w, x: x @ w, x, x, 0.5, 0.1, 100).ravel())
print(*sj.sample_votes(key, model, params, x, 0.5, 0.1, 100).ravel())
print(*sj.train(key, model, (x, [0, 1]), recipe, params=params).params["w"].ravel())
"""


def test_empty_arrays_in_the_weights_and_the_closure_on_two_devices():
    one, two = (finish(start("-c", EMPTY, devices=count)).split() for count in (1, 2))
    assert len(one) == 12
    np.testing.assert_allclose(np.float64(two), np.float64(one), atol=1e-6)


def on_two_hosts(script, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [start("-c", JOINED + script, port, rank, *arguments) for rank in (0, 1)]


JOINED = """
import pathlib, sys, time
import jax, numpy as np
import smoothjax as sj
from smoothjax import devices
from smoothjax.backend import policy, parallel

rank = int(sys.argv[2])
sj.devices.initialize(f"127.0.0.1:{sys.argv[1]}", 2, rank)
"""
DIFFERING = """
key, x, model = jax.random.key(0), np.eye(2, dtype=np.float32), lambda w, x: x @ w
same = dict(key=key, model=model, params=x, x=x, sigma=0.5, weight_sigma=0.1, n=100)
data, recipe = (x, [0, 1]), sj.training.Recipe(0.1, epochs=1)
for named, call in {
    "sigma": lambda: sj.certify(**same | {"sigma": 0.5 + rank}),
    "weight_sigma": lambda: sj.certify(**same | {"weight_sigma": 0.1 + rank}),
    "the weights": lambda: sj.certify(**same | {"params": x + rank}),
    "the model": lambda: sj.certify(**same | {"model": lambda w, x: x @ w + rank}),
    "the key": lambda: sj.certify(**same | {"key": jax.random.key(rank)}),
    "the inputs": lambda: sj.certify(**same | {"x": x + rank}),
    "the batch size": lambda: sj.certify(**same | {"n": 100 + 50 * rank}),
    "seed": lambda: sj.train(jax.random.key(rank), model, data, recipe, params=x),
    "recipe": lambda: sj.train(key, model, data, recipe.replace(sigma=rank), params=x),
}.items():
    try:
        call()
    except ValueError as error:
        assert "The hosts differ in" in str(error) and named in str(error), error
    else:
        raise AssertionError(named)
with policy.using(policy.Policy(2**10 << 20 * rank)):
    print("votes:", sj.sample_votes(**same).sum(), "memory:", policy.agreed().memory)
"""


def test_hosts_that_differ_are_refused_and_share_one_layout():
    processes = on_two_hosts(DIFFERING)
    try:
        assert all("votes: 200 memory: 1024" in finish(process) for process in processes)
    finally:
        for process in processes:
            process.kill()


def test_sigterm_stops_a_run_on_two_hosts_outside_the_sampling_loop(tmp_path):
    processes = on_two_hosts(
        "pathlib.Path(sys.argv[3], str(rank)).touch(); time.sleep(60)", tmp_path
    )
    try:
        wait_for(lambda: len(list(tmp_path.iterdir())) == 2, processes[0])
        for process in processes:
            process.terminate()
        assert processes[0].wait(20) == -signal.SIGTERM
        assert processes[1].wait(20) != 0
    finally:
        for process in processes:
            process.kill()
            process.communicate()


COMMANDS = """
import runpy, shlex, sys
import jax, numpy as np, safetensors.numpy
from smoothjax.cli import app

root = sys.argv[1]
safetensors.numpy.save_file({"fc.weight": np.eye(2, dtype="f4")}, "w.safetensors")
for line in (
    "train digits mlp m --sigma 0.25 --weight-sigma 5% --epochs 10 --batch 64 --prior learnt",
    "train digits cifar_resnet8 r --sigma 0.25 --epochs 1 --batch 64 --penalty-weight 0.1",
    "certify digits m 0.25 a --N 200 --weight-sigma auto",
    "certify digits r 0.25 b --N 128 --radii 0.1,0.2 --skip 9",
    "predict digits m 0.25 c --N 200",
    "report a b c",
    "bound m --N 200",
    "attack digits m --epsilon 0.1",
    "import w.safetensors i --arch mlp --normalization none",
):
    assert not app(shlex.split(line), standalone_mode=False), line
sys.path.insert(0, f"{root}/experiments")
sys.argv = ["", "--scale", "smoke", "--data", "digits"]
runpy.run_path(f"{root}/experiments/fig3_mnist.py", run_name="__main__")

key = jax.random.key(0, impl="philox4x32")
from smoothjax import devices
from smoothjax.backend import parallel
bits = parallel.on_devices(lambda _, key: jax.random.bits(key, (64,)))(np.zeros(2), key)
print("devices:", jax.device_count(), "bits:", np.asarray(bits).tolist())
"""


def test_every_command_and_an_experiment_on_two_devices(tmp_path):
    bits = jax.random.bits(jax.random.key(0, impl="philox4x32"), (64,)).tolist()
    assert f"devices: 2 bits: {bits}" in finish(
        start("-c", COMMANDS, ROOT, devices=2, cwd=tmp_path)
    )
