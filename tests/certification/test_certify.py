import jax
import numpy as np
import pytest
from scipy import stats
from support import KEY, assert_rarely, linear

import smoothjax as sj

# Class 1 wins where x[0] > 0, so the true radius is |x[0]| at any input noise.
HALF_PLANE = np.array([[0.0, 1.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]], np.float32)
X = np.array([[0.4, 1, 2, 3], [-0.2, 0, 0, 0], [0.0, 1, 1, 1]], np.float32)


@pytest.mark.parametrize("sampler", ["dense", "shared", "reference"])
@pytest.mark.slow
def test_the_radius_exceeds_the_true_one_no_more_often_than_alpha(sampler):
    model, params = (
        sj.models.MLP((), 2, use_bias=False),
        {"params": {"Dense_0": {"kernel": HALF_PLANE}}},
    )

    def run(key):
        return sj.certify(key, model, params, X, 0.5, 0, n0=120, n=120, alpha=0.1, sampler=sampler)

    cert = jax.jit(lambda keys: jax.lax.map(run, keys))(jax.random.split(KEY, 4000))
    wrong = (cert.prediction != sj.ABSTAIN) & (cert.prediction != np.array([1, 0, -2]))
    failures = np.asarray(wrong | (cert.radius > np.abs(X[:, 0]))).sum(0)
    for count in failures:  # On the boundary, reusing the selection votes would double the rate.
        assert_rarely(count, 4000, 0.1)
    assert failures.min() > 200  # The bound is tight, so a looser one would show here.


@pytest.mark.slow
def test_the_runner_up_bound_is_sound_when_the_runner_up_is_unknown():
    def sectors(w, x):  # Class 0 left of 0.25; to the right, a three-way tie.
        return jax.numpy.concatenate([1e6 * (0.25 - x[:, :1]), x[:, 1:]], 1)

    def run(key, runner_up):
        return sj.certify(
            key, sectors, None, np.zeros((1, 4)), 1.0, 0, n=300, alpha=0.1, runner_up=runner_up
        )

    keys = jax.random.split(KEY, 3000)
    both, plain = (jax.jit(jax.vmap(lambda k, r=r: run(k, r)))(keys).radius for r in (True, False))
    p = stats.norm.cdf(0.25)
    assert_rarely(int((both > (0.25 - stats.norm.ppf((1 - p) / 3)) / 2).sum()), 3000, 0.1)
    assert both.mean() > 2 * plain.mean()


def test_a_certificate_follows_from_its_counts():
    cert = sj.certify(KEY, linear, HALF_PLANE, X, sigma=0.5, weight_sigma=0.01, n=5000)
    assert cert.prediction.tolist() == [1, 0, sj.ABSTAIN]
    assert cert.selected[2] in (0, 1)
    own = cert.counts[np.arange(3), cert.selected]
    exact = stats.beta.ppf(0.001, own, 5001 - own)
    np.testing.assert_allclose(cert.p_lower, exact, rtol=1e-10)
    np.testing.assert_allclose(cert.radius, 0.5 * stats.norm.ppf(exact).clip(0), rtol=1e-9)
    assert (cert.p_lower <= exact).all()
    np.testing.assert_array_equal(
        sj.sample_votes(KEY, linear, HALF_PLANE, X, 0.5, 0.01, 5000), cert.counts
    )
    paper = sj.certify(KEY, linear, HALF_PLANE, X, 0.5, 0.01, n=5000, formula="kl")
    assert (np.abs(paper.radius[:2] / cert.radius[:2] - 0.78) < 0.03).all()
    assert sj.predict(KEY, linear, HALF_PLANE, X, 0.5, 0.01, n=5000).tolist() == [1, 0, sj.ABSTAIN]


@pytest.mark.slow
def test_inside_jit_results_round_down_and_invalid_values_abstain():
    eager = sj.certify(KEY, linear, HALF_PLANE, X, 0.5, 0.01, n=2000)

    @jax.jit
    def run(x, sigma, weight_sigma):
        arguments = KEY, linear, HALF_PLANE, x, sigma, weight_sigma
        return sj.certify(*arguments, n=2000), sj.predict(*arguments, n=2000)

    cert, predicted = run(X, 0.5, 0.01)
    np.testing.assert_array_equal(cert.counts, eager.counts)
    np.testing.assert_array_equal(predicted, eager.prediction)
    assert cert.radius.dtype == np.float32
    assert (np.asarray(cert.radius, float) <= eager.radius).all()
    np.testing.assert_allclose(cert.radius, eager.radius, rtol=1e-6)
    for sigma, weight_sigma in ((-0.5, 0.01), (np.nan, 0.01), (0.0, 0.01), (0.5, -0.01)):
        cert, _ = run(X, sigma, weight_sigma)
        assert (cert.prediction == sj.ABSTAIN).all()
        assert (cert.radius == 0).all()
    for value in (np.nan, 1e9):
        cert, _ = run(np.where([[True], [False], [False]], np.float32(value), X), 0.5, 0.01)
        assert cert.prediction.tolist() == [sj.ABSTAIN, 0, sj.ABSTAIN]


@pytest.mark.slow
@pytest.mark.quick_compile
def test_new_values_do_not_compile_again(trained, digits, compilations):
    (model, params), x = trained, digits[1].inputs(slice(4))
    other = jax.tree.map(lambda w: 0.9 * w, params)
    for arguments in ((model, params), (lambda p, x: model.apply(p, x), params)):
        sj.certify(KEY, *arguments, x, 0.25, 0.02, n=300)
    compilations.clear()
    for arguments in ((model, other), (lambda p, x: model.apply(p, x), other)):
        sj.certify(KEY, *arguments, x[::-1], 0.3, 0.03, n=300)
    assert not compilations
    sj.certify(KEY, model, params, x, 0.25, 0.02, n=300, batch_size=19)
    assert compilations


@pytest.mark.slow
@pytest.mark.quick_compile
def test_legacy_keys_64_bit_mode_and_the_progress_bar(capsys):
    expected = sj.certify(KEY, linear, HALF_PLANE, X, 0.5, 0, n=2000)
    assert capsys.readouterr().err == ""
    legacy = sj.certify(jax.random.PRNGKey(0), linear, HALF_PLANE, X, 0.5, 0, n=2000, progress=True)
    np.testing.assert_array_equal(legacy.counts, expected.counts)
    assert "100%" in capsys.readouterr().err
    model, params = (
        sj.models.MLP((), 2, use_bias=False),
        {"params": {"Dense_0": {"kernel": HALF_PLANE}}},
    )
    with jax.enable_x64():
        for x in (X, X.astype(np.float64)):
            for sampler in ("dense", "shared"):
                cert = sj.certify(KEY, model, params, x, 0.5, 0.01, n=2000, sampler=sampler)
                assert cert.prediction.tolist() == [1, 0, sj.ABSTAIN]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": X * np.nan}, ValueError, "NaN"),
        ({"x": X[:0]}, ValueError, "empty"),
        ({"x": X[0]}, ValueError, r"batch axis.*x\[None\]"),
        ({"x": X[:, :3]}, ValueError, r"shape \(3,\)"),
        ({"x": np.uint8(X > 0)}, TypeError, "x / 255"),
        ({"x": X * 1e6}, ValueError, "swallow"),
        ({"sigma": -0.5}, ValueError, "sigma must be positive, got -0.5"),
        ({"sigma": 0}, ValueError, "sigma must be positive"),
        ({"weight_sigma": -1}, ValueError, "weight_sigma must be finite and 0 or more, got -1"),
        ({"weight_sigma": None}, TypeError, "Use 0"),
        ({"weight_sigma": np.ones(3)}, ValueError, "broadcast"),
        ({"weight_sigma": {"w": 0.1}}, ValueError, "no entry"),
        ({"alpha": 0}, ValueError, "alpha"),
        ({"alpha": 1}, ValueError, "alpha"),
        ({"n": 9}, ValueError, "n >= 10"),
        ({"n": 1e5}, TypeError, "integer"),
        ({"n": 2**31}, ValueError, "at most"),
        ({"n0": 0}, ValueError, "n0"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"formula": "tight"}, ValueError, "gaussian, kl"),
        ({"sampler": "fast"}, ValueError, "dense"),
        ({"params": HALF_PLANE[:, 1:]}, ValueError, r"\[0, z\]"),
        ({"key": 0}, TypeError, "jax.random.key"),
        ({"key": jax.random.key(0, impl="rbg")}, ValueError, "rbg"),
        ({"key": jax.random.key(0, impl="unsafe_rbg")}, ValueError, "rbg"),
    ],
)
@pytest.mark.quick_compile
def test_bad_arguments_are_named(change, error, message):
    arguments = {
        "key": KEY,
        "model": linear,
        "params": HALF_PLANE,
        "x": X,
        "sigma": 0.5,
        "weight_sigma": 0,
    }
    with pytest.raises(error, match=message):
        sj.certify(**arguments | change)


@pytest.mark.slow
@pytest.mark.quick_compile
def test_the_smallest_n_that_is_accepted_can_succeed():
    x = 100 * X[:1]
    assert sj.certify(KEY, linear, HALF_PLANE, x, 0.5, 0, n=10).prediction[0] == 1
    assert sj.predict(KEY, linear, HALF_PLANE, x, 0.5, 0, n=11)[0] == 1
    with pytest.raises(ValueError, match="n >= 11"):
        sj.predict(KEY, linear, HALF_PLANE, x, 0.5, 0, n=10)


@pytest.mark.slow
@pytest.mark.quick_compile
def test_a_saved_model_names_its_misuse(trained, digits):
    x = digits[1].inputs(slice(4))
    with pytest.warns(sj.SmoothjaxWarning, match="sigma=0.002.*sigma=0.25"):
        sj.certify(KEY, *trained, x, 0.002, 0.02, n=300)
    for wrong, found in ((255 * x, r"\[0, 255\]"), ((x - 0.5) * 4, r"\[-2, 2\]")):
        with pytest.warns(sj.SmoothjaxWarning, match=found):
            sj.certify(KEY, *trained, wrong, 0.25, 0.02, n=300)
    with pytest.raises(ValueError, match=r"\(8, 8, 1\)"):
        sj.certify(KEY, *trained, x[0], 0.25, 0.02)
