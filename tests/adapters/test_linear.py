"""The linearised network that is read from a jaxpr."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import KEY, random_variables, seeded_torch, slow_but

import smoothjax as sj
from smoothjax.adapters import adapt
from smoothjax.adapters.linear import linearized
from smoothjax.models import MLP, CifarResNet, ConvNet, ConvNet3, LeNet, ResNet50, StridedNet
from smoothjax.training.penalties.correlation import whole_matrix

pytestmark = pytest.mark.quick_compile

RNG = np.random.default_rng(0)
W = [np.float32(RNG.normal(size=shape)) for shape in ((5, 4), (4, 3))]
SLOPES = np.float32([[0.1, 0.2, 0.3, 0.4]])
BUILT_IN = {
    "mlp": (MLP((6, 5), 4, std=0.3), (7,)),
    "lenet": (LeNet(4), (16, 16, 1)),
    "convnet": (ConvNet(4), (17, 20, 1)),
    "convnet3": (ConvNet3(4), (17, 20, 1)),
    "strided": (StridedNet(4, 4), (9, 12, 1)),
    "resnet": (CifarResNet(8, 4, std=(0.2, 0.3, 0.4)), (4, 4, 3)),
    "padded pooling": (ResNet50(3), (8, 8, 3)),
}


@pytest.mark.parametrize("name", slow_but(BUILT_IN, "mlp", "lenet"))
def test_it_is_the_built_in_models_own(name):
    model, shape = BUILT_IN[name]
    params, x = random_variables(model, shape), np.float32(RNG.normal(size=(2, *shape)))
    found = jax.jit(lambda p: linearized(lambda x: model.apply(p, x), x))(params)
    expected = jax.jit(lambda p: model.apply(p, x, linear=True))(params)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_the_penalty_and_its_gradient_are_the_built_in_models_own():
    model, shape = BUILT_IN["lenet"]
    found, expected = (
        jax.jit(jax.value_and_grad(lambda p, m=m: sj.correlation_penalty(m, p, shape)))(
            random_variables(model, shape)
        )
        for m in (lambda p, x: model.apply(p, x), model)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, expected)


NAMED = ("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus", "hard_swish")
ACTIVATIONS = {name: getattr(jax.nn, name) for name in (*NAMED, "mish", "tanh", "sigmoid")} | {
    "exact gelu": lambda h: jax.nn.gelu(h, approximate=False),
    "masked by its sign": lambda h: h * (h > 0),
    "prelu": lambda h: jnp.where(h >= 0, h, SLOPES * h),
    "beside dead code": lambda h: (jnp.sort(h), jnp.maximum(h, 0))[1],
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_becomes_the_identity(name):
    def model(w, x):
        return (SLOPES * ACTIVATIONS[name](x @ w[0])) @ w[1]

    found, expected = whole_matrix(adapt(model, W), (5,)), (W[0] * SLOPES @ W[1]).T
    # SELU and hard swish keep their constant factor, which no cosine sees.
    np.testing.assert_allclose(found / found[0, 0], expected / expected[0, 0], rtol=1e-4)


def test_loops_and_global_pooling():
    def model(w, x):
        def block(carry, kernel):
            return (nn.relu(carry[0] @ kernel), carry[1] + carry[0]), None

        (h, total), _ = jax.lax.scan(block, (x, jnp.zeros_like(x)), w)
        return (h + nn.relu(total)).reshape(-1, 2, 2).max(1)

    w = np.float32(RNG.normal(size=(2, 4, 4)))
    expected = (w[0] @ w[1] + w[0] + np.eye(4)).reshape(4, 2, 2).mean(1).T
    np.testing.assert_allclose(whole_matrix(adapt(model, w), (4,)), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("operation", "name"),
    [
        (jax.nn.standardize, "square"),
        (jax.nn.softmax, "exp"),
        (lambda h: nn.relu(h) * h[:, ::-1], "mul"),
        (lambda h: (lambda r: r * r)(nn.relu(h)), "mul"),
        (lambda h: nn.relu(jnp.sin(h)), "sin"),
        (jnp.sort, "sort"),
        (jnp.floor, "floor"),
    ],
)
def test_an_operation_with_no_linear_reading_is_named(operation, name):
    with pytest.raises(ValueError, match=f"operation {name} .*no linear reading"):
        sj.correlation_penalty(lambda w, x: operation(x @ w[0]) @ w[1], W, (5,))


def in_nnx():
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(64, 16, rngs=rngs), nnx.BatchNorm(16, rngs=rngs), nnx.relu
    return nnx.Sequential(*layers, nnx.Linear(16, 10, rngs=rngs)), None


def in_torch():
    nn = seeded_torch().nn
    layers = nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return sj.from_torch(nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 10)), (64,))


LINEN = nn.Sequential([nn.Dense(16), nn.relu, nn.Dense(10)])
OWN = {
    "linen": lambda: (LINEN, random_variables(LINEN, (64,))),
    "nnx": in_nnx,
    "equinox": lambda: (eqx.nn.MLP(64, 10, 16, 1, key=KEY), None),
    "function": lambda: (
        lambda w, x: nn.relu(x @ w[0]) @ w[1],
        [np.float32(RNG.normal(size=shape) / 8) for shape in ((64, 16), (16, 10))],
    ),
    "pytorch": in_torch,
}


@pytest.mark.parametrize("kind", slow_but(OWN, "equinox"))
def test_training_with_the_penalty_lowers_it(kind, digits):
    (model, params), x = OWN[kind](), digits[0].inputs(slice(None)).reshape(-1, 64)
    recipe = sj.training.Recipe(0.12, epochs=4, batch_size=32, learning_rate=0.03)
    plain, penalised = (
        sj.correlation_penalty(
            model, sj.train(KEY, model, (x, digits[0].labels), r, params=params).params, (64,)
        )
        for r in (recipe, recipe.replace(penalty_weight=2))
    )
    assert penalised < 0.8 * plain
