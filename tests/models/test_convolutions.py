import jax
import numpy as np
import pytest

from smoothjax.models import convolutions


@pytest.mark.parametrize(
    ("rearranged", "channels", "pad"),
    [
        (convolutions.as_matrix_product, 2, 0),
        (convolutions.several_pixels, 3, 1),
        (convolutions.several_pixels, 16, 1),
    ],
)
def test_values_and_gradients_are_those_of_the_plain_convolution(rearranged, channels, pad):
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=s)) for s in ((2, 5, 8, channels), (3, 3, channels, 6)))

    def results(convolve):
        def run(x, kernel):
            layout = "NHWC", "HWIO", "NHWC"
            return convolve(x, kernel, (1, 1), [(pad, pad)] * 2, dimension_numbers=layout)

        y, pull_back = jax.vjp(run, x, kernel)
        return y, *pull_back(np.sin(np.arange(y.size, dtype=np.float32)).reshape(y.shape))

    for ours, plain in zip(results(rearranged), results(jax.lax.conv_general_dilated), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)


def test_a_kept_array_has_the_same_values_and_gradient():
    x = np.float32([[1, -2], [3, 4]])
    np.testing.assert_array_equal(jax.jit(jax.vmap(convolutions.kept))(x), x)
    np.testing.assert_array_equal(jax.grad(lambda x: (convolutions.kept(x) ** 2).sum())(x), 2 * x)
