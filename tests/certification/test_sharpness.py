import numpy as np
import pytest
from scipy import stats
from support import KEY, linear

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

# The margin is 1 + sqrt(2) s z, so the accuracy at weight noise s is Phi(1 / (sqrt(2) s)).
ARGUMENTS = KEY, linear, np.array([[0.0, 1.0]]), np.ones((5, 1)), np.ones(5, int)


@pytest.mark.slow
def test_bisection_finds_the_closed_form():
    found = sj.sharpness_sigma(*ARGUMENTS, tolerance=0.2, draws=1000)
    assert abs(stats.norm.sf(1 / (np.sqrt(2) * found)) - 0.2) < 4 * np.sqrt(0.16 / 1000)


def test_the_grid_gives_its_last_passing_level_or_says_that_none_passes(trained, digits):
    assert sj.sharpness_sigma(*ARGUMENTS, tolerance=0.2, grid=[0.1, 0.4, 5]) == 0.4
    with pytest.raises(ValueError, match="none passes"):
        sj.sharpness_sigma(KEY, *trained, digits[0].x, digits[0].labels, 0.001, grid="paper")


def test_labels_are_checked():
    with pytest.raises(ValueError, match="Label 2"):
        sj.sharpness_sigma(*ARGUMENTS[:4], np.full(5, 2))


def test_relative_sigma_follows_each_output_channel():
    kernel = np.float32([[3, 0], [4, 2]])
    tree = sj.relative_sigma({"kernel": kernel, "bias": np.ones(2)}, 0.1)
    assert tree["bias"] is None
    np.testing.assert_allclose(tree["kernel"], 0.1 * np.sqrt([[12.5, 2]]), rtol=1e-6)
