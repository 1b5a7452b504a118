import jax
import mpmath
import numpy as np
import pytest
from scipy import stats
from support import KEY, linear, random_variables

from smoothjax import bounds
from smoothjax.bounds import paper
from smoothjax.models import MLP

pytestmark = pytest.mark.quick_compile

SIZES = {"gamma": 1.5, "input_norm": 12.0, "width": 784, "dimension": 784}


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("exponent", range(-3, 31, 3))
def test_psi_matches_high_precision_arithmetic(exponent, corrected):
    norms = [2 * 10 ** (exponent / 4), 10 ** (exponent / 4) / 2, *[10 ** (exponent / 4)] * 2]
    with mpmath.workdps(120):  # The printed form cancels about 30 digits; over 50 remain.
        n, h, product, tau = 4, mpmath.mpf(784), mpmath.fprod(norms), mpmath.mpf(bounds.tau(784))
        c = 2**8 * n * mpmath.sqrt(h * mpmath.log(8 * n * h)) * product ** (mpmath.mpf(3) / 4)
        b = 12 + (8 * mpmath.sqrt(tau) * product / c if corrected else 0)
        root = mpmath.sqrt(1.5 / (c * mpmath.sqrt(tau)) + b**2 / (4 * tau)) - b / (
            2 * mpmath.sqrt(tau)
        )
        assert abs(bounds.psi(norms, corrected=corrected, **SIZES) / root**2 - 1) < 1e-12


def test_lemma_b5_is_false_and_the_added_term_mends_it():
    w, x, v = np.diag([3.0, 1.0]), np.array([1.0, 0]), np.array([0.1, 0])
    change = np.linalg.norm((x + v) @ w - x @ w)  # u = 0, so the lemma's right side is 0.
    lemma = np.e * (1 + np.linalg.norm(v)) * np.linalg.norm(w, 2) * (0 / np.linalg.norm(w, 2))
    assert lemma < change <= lemma + np.linalg.norm(v) * np.linalg.norm(w, 2) + 1e-12
    # So input noise at the paper's Psi can move the logits by more than the gamma / 8 it allows.
    plain, mended = (
        np.sqrt(bounds.tau(784) * bounds.psi([1e5], corrected=c, **SIZES)) * 1e5
        for c in (False, True)
    )
    assert mended <= 1.5 / 8 < plain


def test_the_lemmas_and_the_radius_have_their_printed_forms():
    assert stats.chi2.cdf(bounds.tau(10), 10) == pytest.approx(np.sqrt(2) / 2)
    assert bounds.gibbs_bound(0.1, 3, 101, 0.05) == pytest.approx(
        0.1 + 0.2 * np.sqrt(2 * (3 + np.log(4040)))
    )
    assert bounds.majority_bound(0.1, 3, 101, 0.05) == pytest.approx(
        0.1 + 0.4 * np.sqrt(3 + np.log(12120))
    )
    assert bounds.theorem_radius(0.81, 0.09, 0.04) ** 2 == pytest.approx(-np.log(1 - 0.36) * 0.08)


@pytest.mark.slow
def test_the_bound_is_that_of_the_rebalanced_weights_and_flags_other_models(trained, digits):
    model = MLP((5, 4), 2, use_bias=False)
    params, x = random_variables(model, (6,)), np.random.default_rng(0).random((50, 6), np.float32)
    bound = bounds.paper_bound(KEY, model, params, (x, np.arange(50) % 2), corrected=True)
    squares = sum(np.square(w).sum() for w in jax.tree.leaves(paper.rebalance(params)))
    assert bound.terms["kl"] == pytest.approx(squares / (2 * bound.terms["psi"]), rel=1e-5)
    assert (bound.vacuous, bound.caveats, bound.terms["width"]) == (True, (), 6)
    outside = " ".join(bounds.paper_bound(KEY, *trained, digits[1]).caveats)
    assert all(word in outside for word in ("biases", "two classes", "Lemma B.5"))
    balanced = paper.rebalance(trained[1])
    assert np.ptp([layer.spectral for layer in bounds.layer_norms(balanced)]) < 1e-5
    before, after = (trained[0].apply(p, digits[1].x) for p in (trained[1], balanced))
    np.testing.assert_allclose(before, after, atol=1e-4)


def test_margin_losses_match_a_linear_model():
    x = np.array([[-0.5], [0.3], [0.8], [2.0]])
    found = bounds.margin_losses(
        KEY,
        linear,
        np.array([[0.0, 1.0]]),
        (x, np.ones(4, int)),
        0.5,
        sigma=0.1,
        weight_sigma=0.2,
        draws=4000,
    )
    gibbs = stats.norm.cdf((0.5 - x) / (0.2 * np.sqrt(2) * np.abs(x))).mean()
    assert (found.base, found.majority) == (0.5, 0.5)
    assert found.gibbs == pytest.approx(gibbs, abs=0.015)


def test_layer_norms_are_ordered_and_gershgorin_bounds_the_spectral_norm():
    norms = bounds.layer_norms(random_variables(MLP((4,) * 11), (5,)))
    assert [layer.name for layer in norms] == [f"Dense_{i}/kernel" for i in range(12)]
    assert all(layer.spectral <= min(layer.gershgorin, layer.frobenius) for layer in norms)
    assert bounds.layer_norms({"w": np.diag([3.0, 4.0])})[0][2:] == (4, 5, 4)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolutions_operator_norm_matches_its_matrix(stride):
    kernel = np.random.default_rng(0).normal(size=(3, 3, 2, 4)).astype(np.float32)
    matrix = jax.lax.conv_general_dilated(
        np.eye(60, dtype=np.float32).reshape(60, 5, 6, 2),
        kernel,
        (stride,) * 2,
        [(1, 1)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    ).reshape(60, -1)
    assert bounds.conv_operator_norm(kernel, (5, 6), stride) == pytest.approx(
        np.linalg.norm(matrix, 2), rel=1e-3
    )
