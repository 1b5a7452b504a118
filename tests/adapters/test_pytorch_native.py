"""A PyTorch module that is passed as it is votes in PyTorch."""

import warnings

import jax
import numpy as np
import pytest
from support import KEY, seeded_torch

import smoothjax as sj

torch = seeded_torch()
nn = torch.nn
pytestmark = pytest.mark.quick_compile

X = np.random.default_rng(0).random((6, 6, 6, 3), np.float32)


def small():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(64, 3))


@pytest.mark.parametrize(
    ("level", "sampler"), [(0, "shared"), ("20%", "shared"), (0.1, "reference")]
)
def test_it_gets_the_votes_of_the_converted_module(level, sampler):
    module = small()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    own, converted = (
        sj.sample_votes(KEY, *model, X, 0.5, level, 60, sampler)
        for model in ((module, None), sj.from_torch(module, X.shape[1:]))
    )
    assert ((own > 10) & (own < 50)).any()
    assert np.abs(own - converted).sum() <= 2  # Rounding may move a vote.
    assert module.training
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())


class Unconvertible(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x):
        sums = torch.fft.fft(x.flatten(1).float()).real[:, 0]
        return torch.stack(
            [self.gain * torch.tensor([1.0, 0] if s < 54 else [0, 1.0]) for s in sums]
        )


@pytest.mark.parametrize("level", [0, 0.01])
def test_any_operator_works_and_nothing_is_converted(level, monkeypatch):
    monkeypatch.setattr(torch.export, "export", None)
    x = np.stack([np.zeros((6, 6, 3)), np.ones((6, 6, 3))])
    assert sj.predict(KEY, Unconvertible(), None, x, 0.25, level, 20).tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["script", "double", "bfloat16"])
def test_other_forms_of_a_module(kind):
    with warnings.catch_warnings(action="ignore"):
        module = torch.jit.script(small()) if kind == "script" else getattr(small(), kind)()
        found = sj.sample_votes(KEY, module, None, X, 0.5, "5%", 100)
    assert np.abs(found - sj.sample_votes(KEY, small(), None, X, 0.5, "5%", 100)).max() <= 5


def test_a_smoothed_keeps_the_module_as_it_found_it():
    g = sj.Smoothed(module := small(), None, 0.5)
    module[-1].weight.data *= -1
    expected = sj.sample_votes(KEY, small(), None, X, 0.5, n=50)
    np.testing.assert_array_equal(g.sample_votes(KEY, X, 50), expected)


def test_given_and_saved_weights_take_the_place_of_the_modules(tmp_path):
    other = small()
    other[-1].weight.data *= -1
    other[1].running_mean += 0.3
    expected = sj.sample_votes(KEY, other, None, X, 0.5, n=50)
    assert np.abs(expected - sj.sample_votes(KEY, small(), None, X, 0.5, n=50)).max() > 10
    sj.save_model(tmp_path, other, None, input_shape=X.shape[1:])
    g = sj.Smoothed(*sj.load_model(tmp_path, small())[:2], 0.5)
    np.testing.assert_array_equal(g.sample_votes(KEY, X, 50), expected)
    assert g.voter(X).runs_in == "host"


def test_a_module_that_mixes_rows_is_refused():
    module = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(108, track_running_stats=False))
    with pytest.raises(ValueError, match="other rows of its batch"):
        sj.predict(KEY, module, None, X, 0.25, n=20)


def test_it_is_converted_for_jit():
    g = sj.Smoothed(small(), None, 0.5, sampler="shared")
    inside = jax.jit(lambda x: g.sample_votes(KEY, x, 50))(X)
    assert np.abs(inside - g.sample_votes(KEY, X, 50)).sum() <= 2
