"""PyTorch modules give PyTorch's logits: operator by operator, and in the field's architectures."""

import os
import types

import jax
import numpy as np
import pytest
from support import KEY, assert_rates_match, linear, ok, seeded_torch

import smoothjax as sj

torch = seeded_torch()
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.quick_compile, pytest.mark.slow]

torch_models = pytest.importorskip("torch_models")

SHAPE = 9, 8, 4  # HWC


class Each(nn.Module):
    """The flattened results of several layers or functions, side by side."""

    def __init__(self, *parts):
        super().__init__()
        self.parts, self.layers = parts, nn.ModuleList(p for p in parts if isinstance(p, nn.Module))

    def forward(self, x):
        layers = iter(self.layers)
        parts = (next(layers) if isinstance(part, nn.Module) else part for part in self.parts)
        return torch.cat([part(x).float().reshape(x.shape[0], -1) for part in parts], 1)


def assert_converts(module, shape=SHAPE):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():  # Nothing is left at its initial 0 or 1.
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.copy_(torch.rand_like(tensor) + 0.5 * name.endswith("var"))
    x = 2 * np.random.default_rng(1).normal(size=(5, *shape)).astype(np.float32)
    model, params = sj.from_torch(module, shape)
    with torch.no_grad():
        expected = module.eval()(torch.tensor(x.transpose(0, 3, 1, 2).copy() if x.ndim == 4 else x))
    np.testing.assert_allclose(jax.jit(model)(params, x), expected, rtol=1e-4, atol=1e-4)


def assigned(x):
    y = torch.zeros_like(x)
    y[:, 1:3] = x[:, :2]
    y[:, 0] = 2
    return y


def indexed(x):
    return x[:, torch.tensor([2, 0])] + x.index_select(1, torch.arange(1, 3))


OPERATORS = {
    "activations": lambda: [
        nn.ReLU(),
        nn.ReLU6(),
        nn.LeakyReLU(),
        nn.LeakyReLU(0.3),
        nn.PReLU(4),
        nn.ELU(0.5),
        nn.SELU(),
        nn.CELU(2),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.SiLU(),
        nn.Mish(),
        nn.Softplus(2),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.Hardswish(),
        nn.Hardsigmoid(),
        nn.Hardtanh(),
        nn.Softsign(),
        nn.LogSigmoid(),
        nn.GLU(1),
        nn.Softmax(1),
        nn.LogSoftmax(-1),
        nn.Dropout(),
        nn.RReLU(),
    ],
    "convolutions": lambda: [
        nn.Conv2d(4, 3, 3),
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), bias=False),
        nn.Conv2d(4, 6, 3, dilation=2, groups=2),
        nn.Conv2d(4, 4, 3, 2, 1, groups=4),
        nn.Conv2d(4, 3, (3, 5), padding="same"),
        *(
            nn.Conv2d(4, 2, 3, padding=1, padding_mode=mode)
            for mode in ("reflect", "replicate", "circular")
        ),
        nn.ConvTranspose2d(4, 3, 2, 2),
        nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2), 2, dilation=2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, 2, 1)),
    ],
    "pooling": lambda: [
        nn.MaxPool2d(2),
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        nn.MaxPool2d((2, 3), 1, dilation=2),
        nn.AvgPool2d(2),
        nn.AvgPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(2, 2, 1, True, False),
        nn.AvgPool2d(2, divisor_override=3),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((4, 3)),
    ],
    "resizing": lambda: [
        nn.Upsample(scale_factor=2),
        nn.Upsample((4, 13)),
        nn.Upsample((5, 11), mode="nearest-exact"),
        *(
            nn.Upsample((14, 5), mode=m, align_corners=a)
            for m in ("bilinear", "bicubic")
            for a in (False, True)
        ),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.PixelShuffle(2),
        lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
        lambda x: F.interpolate(x, (4, 12), mode="bicubic", antialias=True),
    ],
    "norms": lambda: [
        nn.BatchNorm2d(4),
        nn.BatchNorm2d(4, 0.1, affine=False),
        nn.GroupNorm(2, 4),
        nn.GroupNorm(1, 4, affine=False),
        nn.InstanceNorm2d(4, affine=True),
        nn.LayerNorm(8),
        nn.LayerNorm((9, 8), elementwise_affine=False),
        nn.RMSNorm(8),
        F.normalize,
        nn.Sequential(nn.Flatten(), nn.BatchNorm1d(288)),
    ],
    "arithmetic": lambda: [
        lambda x: (1 - x) / (x.abs() + 2) * x**2 + torch.add(x, x.sin(), alpha=3) - x.cos().exp(),
        lambda x: (
            x.abs().sqrt() + x.abs().log1p() + (x * x + 1).rsqrt().log() + x.erf() + 2 / (x * x + 1)
        ),
        lambda x: (
            x.floor()
            + x.ceil()
            + x.round()
            + x.sign()
            + x % 2
            + torch.div(x, 2, rounding_mode="trunc")
        ),
        lambda x: torch.where((x > 0) & (x <= 1) | ~(x >= -1), x, 0.5) + x.masked_fill(x < 0, 3),
        lambda x: x.clamp(min=0) + x.clamp(-1, 1) + torch.maximum(x, -x) + torch.minimum(x, x / 2),
        lambda x: x.sum((1, 2)) + x.mean((1, -2)) + x.amax((1, 2)) + x.amin((1, 2)),
        lambda x: x.max(1).values + x.min(1)[0] + x.var(1) + x.std(1, correction=0) + x.norm(1, 1),
        lambda x: x.cumsum(2),
        lambda x: x @ x.mT,
        lambda x: x.double() + 1,
        nn.Linear(8, 3),
        nn.Linear(8, 2, False),
    ],
    "shapes": lambda: [
        lambda x: x.view(x.size(0), 2, -1).transpose(1, 2),
        lambda x: x[:, ::2, 1:-1, -3:],
        lambda x: x[:, -1],
        lambda x: x[:, :1].expand(-1, 3, -1, -1),
        lambda x: x.repeat(1, 2, 1, 1),
        lambda x: x.flip(2, 3),
        lambda x: x.unsqueeze(-1).squeeze(4),
        lambda x: torch.stack(x.chunk(2, 1), -1),
        lambda x: x.roll(2, 3),
        lambda x: F.pad(x, (1, -2, 0, 1, 2, 2), value=3),
        lambda x: x.split([1, 3], 1)[1],
        assigned,
        indexed,
        lambda x: x + torch.ones(8) + torch.arange(8) + torch.full((9, 1), 2.0),
    ],
}


@pytest.mark.parametrize("family", OPERATORS)
def test_operators_over_their_options(family):
    assert_converts(Each(*OPERATORS[family]()))


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def unit(inputs, outputs, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation(inplace=True))


def attention(x, project):
    q, k, v = project(x).flatten(2).mT[:, None].contiguous().chunk(3, -1)
    return x + F.scaled_dot_product_attention(q, k, v)[:, 0].mT.reshape(x.shape)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.places = (
            nn.Parameter(torch.randn(1, 1, 8)),
            nn.Parameter(torch.randn(1, 17, 8)),
        )

    def forward(self, x):
        return torch.cat([self.first.expand(x.shape[0], -1, -1), x.flatten(2).mT], 1) + self.places


def denoise(x, time, down, middle, up, norm):
    steps = 42 * torch.exp(-torch.arange(4) / 2)
    y = down(x) + time(torch.cat([steps.sin(), steps.cos()]))[:, None, None]
    y = F.interpolate(attention(F.silu(norm(y)), middle), scale_factor=2)
    return F.interpolate(
        x - up(torch.cat([x, y], 1)).clamp(-1, 1), 12, mode="bicubic", antialias=True
    )


BODIES = {
    "ResNet": lambda: [
        Apply(lambda x, f: f(x) + F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 2)), unit(4, 8, 2)),
        Apply(
            lambda x, f, project: f(x).add(project(x)).relu_(), unit(8, 6, 2), nn.Conv2d(8, 6, 1, 2)
        ),
    ],
    "WideResNet": lambda: [torch_models.WideBlock(4, 6, 2), torch_models.WideBlock(6, 6, 1)],
    "DenseNet and VGG": lambda: [
        Apply(lambda x, f: torch.cat([x, f(x)], 1), unit(4, 2)),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(7),
    ],
    "MobileNet and EfficientNet": lambda: [
        unit(4, 8, activation=nn.Hardswish),
        unit(8, 8, 2, 8, nn.SiLU),
        Apply(lambda x, f: x * f(F.adaptive_avg_pool2d(x, 1)).sigmoid(), nn.Conv2d(8, 8, 1)),
        nn.Conv2d(8, 6, 1),
    ],
    "ConvNeXt": lambda: [
        nn.Conv2d(4, 6, 2, 2),
        Apply(
            lambda x, f, g: x + g(f(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
            nn.Conv2d(6, 6, 7, padding=3, groups=6),
            nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 6), nn.GELU()),
        ),
    ],
    "ViT": lambda: [
        nn.Conv2d(4, 8, 2, 2),
        Tokens(),
        nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True, norm_first=True),
        Apply(lambda x: x[:, 0, :6, None, None]),
    ],
    "a denoiser": lambda: [
        Apply(
            denoise,
            nn.Linear(8, 8),
            nn.Conv2d(4, 8, 3, 2, 1),
            nn.Conv2d(8, 24, 1),
            nn.Conv2d(12, 4, 1),
            nn.GroupNorm(2, 8),
        ),
        unit(4, 6),
    ],
}


@pytest.mark.parametrize("name", BODIES)
def test_the_fields_architectures(name):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(6, 3)
    assert_converts(nn.Sequential(*BODIES[name](), *head), (8, 8, 4))


def test_tied_weights_are_one_parameter_and_logits_may_come_in_a_holder():
    layer = nn.Linear(3, 3)
    module = Apply(lambda x, f, g: types.SimpleNamespace(logits=g(f(x).tanh())), layer, layer)
    model, params = sj.from_torch(module, (3,))
    assert sorted(params) == ["layers.0.bias", "layers.0.weight"]
    np.testing.assert_allclose(
        model(params, np.eye(3, dtype="f4")), module(torch.eye(3)).logits.detach(), atol=1e-6
    )


def test_parameters_get_noise_by_output_channel_and_buffers_none():
    module = nn.Sequential(
        nn.BatchNorm1d(4, 1e-9, affine=False), nn.Dropout(), nn.Linear(4, 3, False)
    )
    before, kernel = (
        {k: v.clone() for k, v in module.state_dict().items()},
        module[2].weight.detach().numpy().T,
    )
    x, n = np.random.default_rng(0).normal(size=(3, 4)), 20_000
    for ours, theirs in ((0.3, 0.3), (sj.relative_sigma(module, 1), sj.relative_sigma(kernel, 1))):
        expected = sj.sample_votes(KEY, linear, kernel, x, 0.5, theirs, n)
        assert_rates_match(sj.sample_votes(KEY, module, None, x, 0.5, ours, n), expected, n, n)
    assert module.training
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())


class Drifting(nn.Module):
    calls = 0

    def forward(self, x):
        Drifting.calls += 1
        return x * Drifting.calls


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Apply(lambda x: x.sort(1).values), r"aten.sort.*not supported.*in 1 \(Apply\)"),
        (Apply(lambda x: x if x.sum() > 0 else -x), r"in 1 \(Apply\): it has control flow"),
        (Apply(lambda x: F.dropout(x, 0.5)), "still random or training in 1"),
        (Apply(lambda x: (None, x)), "returns a tuple"),
        (Apply(lambda x: x - x.sum(0) / len(x)), "differ from PyTorch's"),
        (Drifting(), "differ from PyTorch's"),
        (nn.BatchNorm1d(4, track_running_stats=False), "other rows of its batch"),
    ],
)
def test_what_cannot_be_converted_is_named(layer, message):
    with pytest.raises(ValueError, match=message):
        converted = sj.from_torch(nn.Sequential(nn.Linear(4, 4), layer), (4,))
        sj.certify(KEY, *converted, np.ones((1, 4)), 0.25, 0)


def test_channels_first_is_named():
    module = nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
    for model, params in ((module, None), sj.from_torch(module, (8, 8, 3))):
        with pytest.raises(ValueError, match=r"channels first.*x.transpose\(0, 2, 3, 1\)"):
            sj.certify(KEY, model, params, np.ones((1, 3, 8, 8)), 0.25, 0)


def test_a_factory_of_a_module_trains_and_certifies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "in_torch.py").write_text(
        "import torch\nfrom torch import nn\ndef make():\n    torch.manual_seed(0)\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.Tanh(), nn.Linear(24, 10))\n"
    )
    ok(
        "train",
        "digits",
        "in_torch:make",
        "m",
        "--sigma",
        0.25,
        "--weight-sigma",
        "5%",
        "--batch",
        64,
        "--epochs",
        8,
    )
    ok("certify", "digits", "m", 0.25, "log", "--arch", "in_torch:make", "--N", 100)
    assert sj.results.read_log("log")["correct"].mean() > 0.8


@pytest.mark.slow
@pytest.mark.skipif(
    "SMOOTHJAX_REAL_MODELS" not in os.environ, reason="needs $SMOOTHJAX_REAL_MODELS"
)
@pytest.mark.quick_compile(False)
@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("microsoft/resnet-50", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ("google/vit-base-patch16-224", [0.5], [0.5]),
    ],
)
def test_real_weights_convert_and_certify(name, mean, std, real_data):
    transformers, folder = pytest.importorskip("transformers"), real_data("imagenet_sample")
    try:
        network = transformers.AutoModelForImageClassification.from_pretrained(name)
    except OSError as error:
        pytest.skip(str(error))
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))
    module = Apply(lambda x, f: f((x - mean) / std), network).eval()
    split = sj.data.load_dataset(folder, "test", sj.data.Expected(num_classes=1000, image_size=224))
    x, labels = split.inputs(slice(4)), split.labels[:4]
    model, params = sj.from_torch(module, (224, 224, 3))
    with torch.no_grad():
        expected = module(torch.tensor(x).permute(0, 3, 1, 2)).logits.numpy()
    np.testing.assert_allclose(jax.jit(model)(params, x), expected, atol=1e-3, rtol=0)
    for weight_sigma in (0, sj.relative_sigma(params, 0.02)):
        cert = sj.certify(KEY, model, params, x, 0.05, weight_sigma, n0=2, n=12)
        print(name, np.abs(jax.jit(model)(params, x) - expected).max(), cert.counts.max(1), labels)
        assert (cert.prediction == labels).sum() >= 3
