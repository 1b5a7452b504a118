import gc
import os
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import smoothjax as sj

if "PYTEST_XDIST_WORKER" in os.environ:  # More threads would spin while they wait for a core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("PJRT_NPROC", "1")

gc.set_threshold(100_000)  # Tracing makes many small objects, and few of them form cycles.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No data set is downloaded, and the user's cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
        patch.setenv("SMOOTHJAX_OFFLINE", "1")
        patch.delenv("SMOOTHJAX_DEBUG", raising=False)
        # Many tests compile the same programs, so all workers and subprocesses share them.
        own = tmp_path_factory.getbasetemp()
        shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        for name, value in {
            "jax_compilation_cache_dir": str(shared / "compiled"),
            "jax_persistent_cache_min_compile_time_secs": 0.05,
        }.items():
            patch.setenv(name.upper(), str(value))
            jax.config.update(name, value)
        yield


@pytest.fixture(autouse=True)
def compiler_effort(request, monkeypatch):
    """Tests marked `quick_compile`, and their subprocesses, skip XLA's optimisation of code."""
    marker = request.node.get_closest_marker("quick_compile")
    quick = marker is not None and marker.args != (False,)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(quick)))
    jax.config.update("jax_disable_most_optimizations", quick)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def same_torch_weights():
    """PyTorch draws new weights from one global generator, which earlier tests have moved."""
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """A function that gives a path under $SMOOTHJAX_DATA_DIR, or skips the test."""
    root = os.environ.get("SMOOTHJAX_DATA_DIR")

    def find(name):
        if not root or not (Path(root) / name).exists():
            pytest.skip(f"needs $SMOOTHJAX_DATA_DIR/{name}")
        return Path(root) / name

    return find


@pytest.fixture(scope="session")
def digits():
    return sj.data.load_dataset("digits", "train"), sj.data.load_dataset("digits", "test")


@pytest.fixture(scope="session")
def saved_model(tmp_path_factory, digits):
    """The folder of an MLP trained on digits at sigma 0.25 with 5% weight noise."""
    folder = tmp_path_factory.mktemp("saved") / "model"
    recipe = sj.training.Recipe(0.25, "5%", epochs=30, batch_size=64, learning_rate=0.03)
    model = sj.models.MLP(hidden=(32, 16), mean=0.3, std=0.4)
    sj.train(jax.random.key(0), model, digits[0], recipe, out=folder, info={"dataset": "digits"})
    return folder


@pytest.fixture(scope="session")
def trained(saved_model):
    return sj.load_model(saved_model)[:2]


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA is asked for a program."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
