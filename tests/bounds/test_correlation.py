import flax.linen as nn
import numpy as np
import pytest
from support import KEY, random_variables

import smoothjax as sj
from smoothjax import bounds

pytestmark = pytest.mark.quick_compile


def equal(size, r):
    return (1 - r) * np.eye(size) + r


@pytest.mark.parametrize("h", [3, 4])
@pytest.mark.parametrize("r", [0.3, 0.05, -0.02, -0.05])
def test_equal_correlation_has_the_closed_forms_of_eqs_32_to_39(h, r):
    def determinant(r):
        return np.exp(bounds.log_det_lower_bound(equal(h * h, r)))

    found = bounds.correlation_of_matrix(equal(h * h, r), (h, h))
    norm = h * (1 + (h - 1) * r) if r >= 0 else h * (1 - r)
    assert (found.input_norm, found.output_norm) == pytest.approx((norm, norm))
    # Eqs. 38 and 39 print r_s' in the second factor. They hold with r_s there, as in 36 and 37.
    closed = (1 - r) ** (h * h - 1) * (1 + (h * h - 1) * r)
    assert (determinant(r), np.exp(found.log_det)) == pytest.approx((closed, closed))
    slope = -h * h * (h * h - 1) * r * (1 - r) ** (h * h - 2)
    assert (determinant(r + 1e-6) - determinant(r - 1e-6)) / 2e-6 == pytest.approx(slope, rel=1e-4)


def test_sampling_recovers_a_known_correlation():
    rng, truth = np.random.default_rng(0), np.kron(equal(2, -0.3), equal(3, 0.5))
    u = rng.multivariate_normal(np.full(6, 7), truth, 40_000).reshape(-1, 2, 3) * [1, 5, 0.1]
    found, exact = (
        bounds.sampled_correlation(u.swapaxes(1, 2)),
        bounds.correlation_of_matrix(truth, (2, 3)),
    )
    assert found[:3] == pytest.approx(exact[:3], abs=0.06)
    np.testing.assert_allclose(found.input_correlation, equal(3, 0.5), atol=0.02)
    assert found.shrinkage == 0


def test_few_samples_of_a_large_layer_are_shrunk_and_stay_factored():
    samples = np.random.default_rng(0).normal(size=(10, 500, 400))  # R would take 320 GB.
    found = bounds.sampled_correlation(samples)
    assert found.shrinkage > 0
    assert -np.inf < found.log_det < 0
    assert bounds.sampled_correlation(samples[:, :5, :4], shrinkage=0).log_det == -np.inf


def test_laplace_recovers_a_known_correlation():
    # A softmax regression's Fisher matrix has the input factor E[x x'], here the inverse of C.
    x = np.random.default_rng(0).multivariate_normal(
        np.zeros(3), np.linalg.inv(equal(3, 0.5)), 40_000
    )
    model, params = (
        sj.models.MLP((), 2, use_bias=False),
        {"params": {"Dense_0": {"kernel": np.zeros((3, 2))}}},
    )
    found = bounds.laplace_correlation(KEY, model, params, x, damping=1e-3, batch_size=20_000)[
        "Dense_0"
    ]
    np.testing.assert_allclose(found.input_correlation, equal(3, 0.5), atol=0.02)
    # The output factor is [[1, -1], [-1, 1]], whose damped inverse has correlation 1 / 1.001.
    exact = bounds.correlation_of_matrix(np.kron(equal(2, 1 / 1.001), equal(3, 0.5)), (2, 3))
    assert found[:3] == pytest.approx(exact[:3], rel=0.02)


def test_laplace_treats_a_convolution_as_a_dense_layer_on_patches():
    conv = nn.Sequential([nn.Conv(3, (2, 2), padding="VALID"), lambda x: x.reshape(len(x), -1)])
    dense, x = nn.Sequential([nn.Dense(3)]), np.random.default_rng(0).random((200, 2, 2, 2))
    params = random_variables(conv, (2, 2, 2))
    layer = params["params"]["layers_0"]
    flat = {"params": {"layers_0": layer | {"kernel": layer["kernel"].reshape(8, 3)}}}
    a = bounds.laplace_correlation(KEY, conv, params, x)["layers_0"]
    b = bounds.laplace_correlation(KEY, dense, flat, x.reshape(200, 8))["layers_0"]
    assert a[:3] == pytest.approx(b[:3], rel=1e-3)


@pytest.mark.slow
def test_weight_samples_keep_the_loss_or_say_why_not(trained, digits):
    arguments = KEY, *trained, digits[0], sj.training.Recipe(0)
    drawn = sj.training.sample_weights(*arguments, noise=0.005, samples=4)
    kernels = drawn["params"]["Dense_2"]["kernel"]
    assert kernels.shape == (4, 16, 10)
    assert 0.003 < (kernels - trained[1]["params"]["Dense_2"]["kernel"]).std() < 0.007
    with pytest.raises(ValueError, match="Lower noise=1"):
        sj.training.sample_weights(*arguments, noise=1, samples=4)
    untrained = trained[0].init(KEY, digits[0].inputs(slice(1)))
    with pytest.raises(ValueError, match="fell from .* not at a minimum"):
        sj.training.sample_weights(
            KEY, trained[0], untrained, *arguments[3:], noise=0.005, steps=50, learning_rate=0.01
        )


def test_phi_adv_and_the_complexity_term():
    norms = [bounds.LayerNorms("a", (), 2, 3, 0), bounds.LayerNorms("b", (), 4, 6, 0)]
    lip = 8 * (2 + 8)
    fgm = bounds.log_phi_adv(norms, kappa=0.5, epsilon=0.1)
    assert np.exp(fgm) == pytest.approx(64 * (1 + 0.2 * lip) ** 2 * 4.5)
    assert bounds.log_phi_adv(norms, kappa=0.5, step_size=0.1, steps=1) == pytest.approx(fgm)
    growth = (1 - (0.4 * lip) ** 3) / (1 - 0.4 * lip)
    pgm = bounds.log_phi_adv(norms, kappa=0.5, step_size=0.1, steps=3, layer_sigma="equal")
    assert np.exp(pgm) == pytest.approx(64 * (1 + 0.2 * lip * growth) ** 2 * 45 / 4)
    assert np.isfinite(bounds.log_phi_adv(norms * 200, kappa=0.5, step_size=0.1, steps=20))
    layer = bounds.WeightCorrelation(4, 9, -10, np.eye(2))
    term = bounds.s2o_complexity(
        0, [layer], c1=1, c2=2, input_norm=1, epsilon=1, gamma=2, examples=100
    )
    assert np.exp(2 * term.log_value) == pytest.approx((4 * 64 + 5 + np.log(2000)) / 400)
