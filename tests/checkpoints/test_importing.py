import pickle
import socket
from collections import OrderedDict

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import KEY, assert_trees_equal, ok, random_variables, refused, seeded_torch

import smoothjax as sj
from smoothjax import _trees
from smoothjax.checkpoints import weight_files
from smoothjax.models import import_weights, registry


@pytest.fixture
def torch():
    return seeded_torch()


def with_real_statistics(torch, module, x):
    """Set batch norm to what these inputs give, so that logits have an ordinary size."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.normal_(layer.bias, 0, 0.1)
    with torch.no_grad():
        module.train()(torch.tensor(x).permute(0, 3, 1, 2))
    return module.eval()


def assert_same_logits(torch, module, model, params, x, normalization):
    mean, std = (np.float32(value) for value in registry.NORMALIZATIONS[normalization])
    with torch.no_grad():
        expected = module(torch.tensor((x - mean) / std).permute(0, 3, 1, 2)).numpy()
    assert np.ptp(expected, axis=0).max() > 0.02
    np.testing.assert_allclose(jax.jit(model.apply)(params, x), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("arch", "depth", "prefix", "normalization"),
    [("cifar_resnet110", 110, "1.", "cifar10"), ("resnet50", None, "1.module.", "imagenet-mean")],
)
@pytest.mark.slow
def test_locuslab_checkpoints_give_pytorchs_logits(
    torch, tmp_path, arch, depth, prefix, normalization
):
    import torch_models

    x = np.random.default_rng(0).random((4, *((32, 32) if depth else (64, 64)), 3), np.float32)
    module = with_real_statistics(torch, torch_models.ResNet(depth), x - np.float32(0.45))
    state = {prefix + key: value for key, value in module.state_dict().items()}
    assert f"{prefix}layer2.0.downsample.1.running_var" in state
    torch.save(
        {"epoch": 90, "arch": arch, "state_dict": state, "optimizer": {}}, tmp_path / "c.pth.tar"
    )
    model, params = import_weights(tmp_path / "c.pth.tar", None, normalization)
    assert_same_logits(torch, module, model, params, x, normalization)


@pytest.mark.parametrize("rows", [2, 9])  # Either side of the switch to matrix products.
@pytest.mark.parametrize("arch", ["lenet", "convnet", "convnet3"])
def test_small_networks_give_pytorchs_logits(torch, tmp_path, arch, rows):
    nn = torch.nn
    layers = OrderedDict(
        conv1=nn.Conv2d(1, 20, 5),
        a=nn.ReLU(),
        b=nn.MaxPool2d(2),
        conv2=nn.Conv2d(20, 50, 5),
        c=nn.ReLU(),
        d=nn.MaxPool2d(2),
        e=nn.Flatten(),
        fc1=nn.Linear(800, 500),
        f=nn.ReLU(),
        fc2=nn.Linear(500, 10),
    )
    if arch == "convnet":
        layers |= {"conv1": nn.Conv2d(1, 32, 7, 3), "conv2": nn.Conv2d(32, 64, 4, 2)}
        layers |= {"fc1": nn.Linear(576, 256), "fc2": nn.Linear(256, 10)}
        del layers["b"], layers["d"]
    if arch == "convnet3":
        layers |= {"conv1": nn.Conv2d(1, 32, 6, 2), "conv2": nn.Conv2d(32, 64, 4, 2)}
        layers |= {"fc1": nn.Linear(864, 256), "fc2": nn.Linear(256, 10)}
        layers |= {"conv3": nn.Conv2d(64, 96, 3), "g": nn.ReLU()}
        order = ("conv1", "a", "conv2", "c", "conv3", "g", "e", "fc1", "f", "fc2")
        layers = OrderedDict((name, layers[name]) for name in order)
    module = nn.Sequential(nn.Identity(), nn.Sequential(layers))
    torch.save({"arch": arch, "state_dict": module.state_dict()}, tmp_path / "c.pth.tar")
    model, params = import_weights(tmp_path / "c.pth.tar", None, "mnist")
    x = np.random.default_rng(0).random((rows, 28, 28, 1), np.float32)
    assert_same_logits(torch, module, model, params, x, "mnist")


@pytest.mark.slow
def test_timms_resnet50_matches_pytorch_and_classifies_the_sample(torch, real_data, monkeypatch):
    monkeypatch.delenv("SMOOTHJAX_OFFLINE")
    import torch_models

    folder, name = real_data("imagenet_sample"), "timm/resnet50.a1_in1k"
    try:
        model, params = import_weights(name, "resnet50", "imagenet")
    except OSError as error:
        pytest.skip(str(error))
    split = sj.data.load_dataset(folder, "test", sj.data.Expected(num_classes=1000, image_size=224))
    x, forward = split.inputs(slice(None)), jax.jit(model.apply)
    predicted = np.concatenate([forward(params, part).argmax(-1) for part in np.split(x, 25)])
    print("accuracy on the sample:", np.mean(predicted == split.labels))
    assert np.mean(predicted == split.labels) >= 0.9
    module = torch_models.ResNet(None, 1000).eval()
    module.load_state_dict({k: torch.tensor(v) for k, v in weight_files.read(name).tensors.items()})
    assert_same_logits(torch, module, model, params, x[:5], "imagenet")


def test_pickled_code_never_runs(torch, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "c.pth.tar").write_bytes(pickle.dumps({"state_dict": Payload()}))
    with pytest.raises(ValueError, match="never loaded"):
        import_weights(tmp_path / "c.pth.tar", "lenet", "none")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def tensors():
    rng = np.random.default_rng(0)
    shapes = {"fc2.weight": (5, 12), "fc2.bias": (5,), "fc10.weight": (3, 5), "fc10.bias": (3,)}
    return {key: rng.normal(size=shape).astype(np.float32) for key, shape in shapes.items()}


def test_import_stores_the_stated_normalization(tensors, tmp_path):
    save_file(tensors, file := tmp_path / "w.safetensors")
    command = "import", file, tmp_path / "model", "--arch", "mlp", "--input-shape", "2,2,3"
    assert "cifar10, cifar10-mean, imagenet" in refused(*command)
    ok(*command, "--normalization", "0.5/0.25")
    model, params, _ = sj.load_model(tmp_path / "model")
    x = np.random.default_rng(1).random((2, 2, 2, 3), np.float32)
    flat = ((x - 0.5) / 0.25).transpose(0, 3, 1, 2).reshape(2, -1)
    hidden = np.maximum(flat @ tensors["fc2.weight"].T + tensors["fc2.bias"], 0)
    expected = hidden @ tensors["fc10.weight"].T + tensors["fc10.bias"]
    np.testing.assert_allclose(model.apply(params, x), expected, atol=1e-4)
    assert "already holds" in refused(*command, "--normalization", "none", code=3)


def test_missing_extra_and_damaged_tensors_are_named(tensors, tmp_path):
    file = tmp_path / "w.safetensors"
    for content, message in (
        ({k: v for k, v in tensors.items() if k != "fc10.bias"}, "lacks the key fc10.bias"),
        (tensors | {"bn.weight": np.ones(5, np.float32)}, "no place for, such as bn.weight"),
        (tensors | {"fc2.bias": np.ones(4, np.float32)}, r"fc2.bias .* shape \(4,\)"),
    ):
        save_file(content, file)
        with pytest.raises(ValueError, match=message):
            import_weights(file, "mlp", "none")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        import_weights(file, "mlp", "none")


@pytest.mark.parametrize(
    ("arch", "classes", "count"),
    [
        ("cifar_resnet110", 10, 1_730_714),
        ("resnet50", 1000, 25_557_032),
        ("preact_resnet18", 10, 11_172_170),
    ],
)
def test_architectures_have_their_usual_sizes(arch, classes, count):
    model = sj.models.build(arch, classes)
    shapes = jax.eval_shape(model.init, KEY, np.zeros((1, 32, 32, 3), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == count


def test_bfloat16_computes_nearly_the_same_logits():
    exact, narrow = (sj.models.CifarResNet(8, dtype=dtype) for dtype in (None, "bfloat16"))
    params = random_variables(exact, (8, 8, 3))
    x = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
    a, b = (jax.jit(model.apply)(params, x) for model in (exact, narrow))
    assert b.dtype == np.float32
    assert 0 < np.abs(a - b).max() < 0.05
    with pytest.raises(ValueError, match=r"6k \+ 2"):
        sj.models.CifarResNet(depth=18)


def resnet_tensors(params):
    """A state dict in PyTorch's names and layouts."""
    leaves = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    return {
        ".".join(
            [*(m.replace("_", ".") for m in modules), leaves.get(leaf, leaf)]
        ): np.ascontiguousarray(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T)
        for (_, *modules, leaf), array in _trees.with_paths(params)
    }


STATISTICS = {
    "mean": np.float32([0.5, 0.25, 0.75]).reshape(1, 3, 1, 1),
    "std": np.float32([0.5, 2, 1]),
}


@pytest.mark.parametrize(
    ("prefix", "head", "arch", "buffers"),
    [
        ("_orig_mod.", "fc", "cifar_resnet8", None),
        ("module._orig_mod.", "linear", "cifar_resnet8", None),
        ("1.", "fc", "cifar100_resnet8", None),
        ("1.", "fc", "cifar_resnet8", "0."),
        ("module.model.", "linear", "cifar_resnet8", "module.normalizer."),
        ("", "fc", "cifar_resnet8", ""),
    ],
)
def test_checkpoints_as_the_fields_scripts_save_them(prefix, head, arch, buffers, tmp_path):
    params, file = (
        random_variables(sj.models.CifarResNet(8, 100), (32, 32, 3)),
        tmp_path / "w.safetensors",
    )
    tensors = {prefix + k.replace("fc.", f"{head}."): v for k, v in resnet_tensors(params).items()}
    save_file(
        tensors | ({} if buffers is None else {buffers + k: v for k, v in STATISTICS.items()}), file
    )
    model, imported = import_weights(
        file, arch, "0.5,0.25,0.75/0.5,2,1" if buffers is None else None
    )
    assert model == sj.models.CifarResNet(8, 100, mean=(0.5, 0.25, 0.75), std=(0.5, 2, 1))
    assert_trees_equal(imported, params)
    if buffers is not None:
        with pytest.raises(ValueError, match="normalises by itself"):
            import_weights(file, arch, "cifar10")


def test_an_imported_mlp_says_that_it_assumes_relu(tensors, tmp_path):
    save_file(tensors, file := tmp_path / "w.safetensors")
    assert "assumes ReLU" in (
        said := ok(
            "import", file, tmp_path / "m", "--arch", "mlp", "--normalization", "none"
        ).stderr
    )
    assert "from_torch" in said


def test_offline_covers_timm(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It tried the network."))
    with pytest.raises(OSError, match="SMOOTHJAX_OFFLINE is set"):
        import_weights("timm/not_on_this_disk", "resnet50", "imagenet")
