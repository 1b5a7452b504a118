import numpy as np
import pytest
from support import KEY, assert_trees_equal

import smoothjax as sj
from smoothjax.models import MLP
from smoothjax.training import Recipe, load_posterior, train_posterior

pytestmark = pytest.mark.quick_compile
RECIPE = Recipe(0.25, "10%", epochs=20, batch_size=64, learning_rate=0.03)


@pytest.fixture(scope="module")
def saved(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("posterior")
    return folder, train_posterior(
        KEY, MLP((32,)), digits[0], RECIPE, prior_fraction=0.5, out=folder
    )


@pytest.mark.slow
def test_the_bound_is_useful_and_above_the_test_rate(saved, digits):
    folder, posterior = saved
    (bound,) = posterior.bound(KEY, [0.1], n=2000)
    assert 0 < bound.terms["kl"] < 20
    assert bound.terms["examples"] == len(digits[0]) - round(len(digits[0]) / 2)
    cert = sj.certify(
        KEY, posterior.model, posterior.params, digits[1].x, 0.25, posterior.weight_sigma, n=2000
    )
    assert np.mean((cert.prediction != digits[1].labels) | (cert.radius < 0.1)) < bound.value < 0.5
    assert posterior.at_prior().bound(KEY, [0.1], n=2000)[0].terms["kl"] == 0
    assert load_posterior(folder, digits[0]).bound(KEY, [0.1], n=2000) == [bound]
    (shared,), (plain,) = load_posterior(folder, digits[0]).both_bounds(KEY, [0.1], n=2000)
    assert bound.value < shared.value  # It has given half of its failure probability away.
    assert posterior.both_bounds(KEY, [0.1], n=2000, group=16)[0][0].value < shared.value
    assert plain.terms["examples"] == bound.terms["examples"]
    assert plain.terms["observed"] < plain.value < 0.5
    with pytest.raises(ValueError, match="other data"):
        load_posterior(folder, digits[1])


@pytest.mark.slow
@pytest.mark.quick_compile(False)  # It must round as the fixture did.
def test_nothing_of_the_prior_depends_on_the_bounds_examples(saved, digits):
    _, posterior = saved
    unseen = {row.tobytes() for row in posterior.unseen.x}
    mask = np.array([row.tobytes() in unseen for row in digits[0].x])
    altered = np.where(mask[:, None, None, None], 1 - digits[0].x, digits[0].x), digits[0].labels
    other = train_posterior(
        KEY, MLP((32,), mean=0.9), altered, RECIPE, prior_fraction=0.5, epochs=1
    )
    assert other.model == posterior.model
    assert_trees_equal((other.prior, other.weight_sigma), (posterior.prior, posterior.weight_sigma))


@pytest.mark.slow
def test_a_random_prior_uses_all_the_data_for_the_bound():
    x = np.random.default_rng(0).normal(size=(4000, 2)) * 3
    data, recipe = (x, (x[:, 0] > 0).astype(int)), RECIPE.replace(weight_sigma=0.2)
    posterior = train_posterior(KEY, MLP((), 2), data, recipe, prior="random")
    (trained,), (untrained,) = (p.bound(KEY, [0], n=500) for p in (posterior, posterior.at_prior()))
    assert trained.terms["examples"] == 4000
    assert trained.value < min(0.5, untrained.value)


def test_weight_noise_is_required(digits):
    with pytest.raises(ValueError, match="weight_sigma"):
        train_posterior(KEY, MLP(), digits[0], Recipe(0.25))


def test_a_prior_may_not_learn_from_a_teacher_of_unknown_data(digits):
    recipe = RECIPE.replace(objective="catrs", objective_options={"teacher": "elsewhere"})
    with pytest.raises(ValueError, match="may have seen"):
        train_posterior(KEY, MLP(), digits[0], recipe)
