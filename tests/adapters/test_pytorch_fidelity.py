"""A converted module votes as PyTorch would, wherever noise takes its input, or is refused."""

import numpy as np
import pytest
from support import KEY, ok, refused, seeded_torch

import smoothjax as sj

torch = seeded_torch()
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.quick_compile, pytest.mark.slow]


class Module(nn.Module):
    def __init__(self, forward, layer=None):
        super().__init__()
        self.function, self.layer = forward, layer or nn.Linear(4, 3)
        self.register_buffer("flags", torch.tensor([1, 0]))

    def forward(self, x):
        return self.function(self, x)


def test_a_float_wraps_into_a_byte():
    def bright(_, x):
        level = (x * 255).to(torch.uint8).float()
        return torch.cat([128 - level, level - 128], 1)

    cert = sj.certify(KEY, Module(bright), None, np.ones((1, 1)), 0.125, 0, n=4000)
    assert cert.prediction[0] == sj.ABSTAIN
    assert cert.counts[0, 0] / 4000 == pytest.approx(0.49, abs=0.04)


@pytest.mark.parametrize("token", [0, 9])
def test_an_index_that_noise_takes_out_of_range(token):
    module = Module(lambda m, x: m.layer(x.round().long()).sum(1), nn.Embedding(10, 3))
    x, converted = np.float32([[5, 5], [token, 5]]), sj.from_torch(module, (2,))
    with pytest.raises((ValueError, IndexError), match="out of range"):
        sj.certify(KEY, module, None, x, 0.25, 0, n=1000)
    with pytest.raises(ValueError, match="fails on inputs under noise.*out of range"):
        sj.certify(KEY, *converted, x, 0.25, 0, n=100)
    g = sj.Smoothed(*converted, 0.25, 0)
    assert g.sample_votes(KEY, x[:1], 1000).sum() == 1000
    with pytest.warns(sj.SmoothjaxWarning, match="no class"):  # Later inputs are not probed.
        assert 950 < g.sample_votes(KEY, x, 1000)[1].sum() < 995


@pytest.mark.parametrize("mask", [-1e9, -np.inf])
def test_a_masked_class_neither_fails_the_comparison_nor_switches_it_off(mask):
    masks, calls = torch.tensor([0, 0, mask]), []
    x = np.ones((1, 4), np.float32)
    counts = sj.sample_votes(KEY, Module(lambda m, x: m.layer(x) + masks), None, x, 0.25, 0, 50)
    assert counts[0, :2].sum() == 50

    def drifting(m, x):
        calls.append(1)
        return m.layer(x) * len(calls) + masks

    with pytest.raises(ValueError, match="differ from PyTorch's"):
        sj.from_torch(Module(drifting), (4,))


def pooled(m, x):
    image = m.layer(x).reshape(-1, 1, 5, 7)
    return torch.cat([F.adaptive_max_pool2d(image, s).flatten(1) for s in (1, (2, 3), (7, 2))], 1)


CONSTRUCTS = {
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(4, 3)),
    "spectral_norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 3)),
    "len": lambda: Module(lambda m, x: m.layer(x.view(len(x), -1))),
    "branch": lambda: Module(lambda m, x: -x if m.flags[1] else m.layer(x) * m.flags.sum().item()),
    "tuple": lambda: Module(lambda m, x: (m.layer(x), x)),
    "argmax": lambda: Module(
        lambda m, x: F.one_hot(x.argmax(1), 4) + x.gather(1, x.argmin(1, keepdim=True))
    ),
    "adaptive max-pooling": lambda: Module(pooled, nn.Linear(4, 35)),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("name", CONSTRUCTS)
def test_what_modules_often_do(name):
    module, x = CONSTRUCTS[name]().eval(), torch.randn(5, 4)
    expected = module(x)  # This leaves the hooks' results on the module, as training does.
    expected = expected[0] if name == "tuple" else expected
    model, params = sj.from_torch(module, (4,))
    np.testing.assert_allclose(model(params, x.numpy()), expected.detach(), atol=1e-5)
    assert sj.sample_votes(KEY, model, params, x.numpy(), 0.25, 0.01, 20).sum() == 100


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchscript_is_named():
    with pytest.raises(ValueError, match="is TorchScript"):
        sj.from_torch(torch.jit.script(nn.Linear(4, 3)), (4,))


def test_an_old_pytorch_reads_no_file(tmp_path, monkeypatch):
    torch.save(nn.Sequential(nn.Linear(4, 3)).state_dict(), tmp_path / "a.pt")
    command = (
        "import",
        tmp_path / "a.pt",
        tmp_path / "m",
        "--arch",
        "mlp",
        "--normalization",
        "none",
    )
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", "2.9.1+cpu")
        assert "PyTorch 2.9.1+cpu can run code" in refused(*command)
    ok(*command)
