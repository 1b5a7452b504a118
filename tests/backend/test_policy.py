"""The accelerator's policy on the CPU, programs lowered for CUDA, and training in pieces."""

import itertools
import re

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import KEY, assert_trees_equal, random_variables

import smoothjax as sj
from smoothjax import devices
from smoothjax.backend import policy
from smoothjax.sampling import counting
from smoothjax.training import Recipe
from smoothjax.training.feeding import Feeder
from smoothjax.training.start import Start
from smoothjax.training.step import Piece, Stepper

pytestmark = pytest.mark.quick_compile

ACCELERATOR = policy.Policy(2**30)
IMAGES = np.random.default_rng(0).random((50, 32, 32, 3), np.float32)
DATA = sj.data.ArraySplit(IMAGES, np.arange(50) % 3)
RECIPE = Recipe(0.25, "5%", epochs=2, batch_size=50, learning_rate=0.05, augment="crop_flip")


class Small(nn.Module):
    norm: bool = True

    @nn.compact
    def __call__(self, x, train=False, linear=False):
        x = nn.avg_pool(nn.Conv(4, (3, 3), 4)(x), (2, 2), (2, 2))
        x = nn.BatchNorm(not train, momentum=0.5)(x) if self.norm else x
        return nn.Dense(3)((x if linear else nn.relu(x)).reshape(len(x), -1))


def assert_close(a, b):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), a, b)


@pytest.mark.parametrize("sampler", ["shared", "reference"])
def test_the_accelerators_policy_gives_the_same_votes(sampler):
    arguments = KEY, Small(), random_variables(Small(), (32, 32, 3)), IMAGES[:19], 0.5, 0.05, 30
    expected = sj.sample_votes(*arguments, sampler)
    with policy.using(ACCELERATOR):
        assert np.abs(sj.sample_votes(*arguments, sampler) - expected).max() <= 1
    assert (expected.max(1) < 30).any()


@pytest.mark.slow
def test_the_accelerators_policy_trains_and_attacks_alike():
    recipe = RECIPE.replace(
        objective="smoothadv", penalty_weight=0.1, penalty_every=2, piece_size=50
    )

    def results():
        params = sj.train(KEY, Small(), DATA, recipe).params
        batch = KEY, Small(), params, IMAGES[:3], DATA.labels[:3]
        moved = sj.attack(*batch, 0.5, sigma=0.25, weight_sigma=0.01, steps=2, draws=8)
        return params, moved, sj.training.attack_base(*batch, 0.5, norm="l2", steps=2)

    expected = results()
    with policy.using(ACCELERATOR):
        assert_close(results(), expected)


def for_cuda(function, *arguments):
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(
        lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))
    )
    return jax.export.export(flat, platforms=["cuda"])(*leaves).mlir_module()


@pytest.mark.parametrize(
    ("model", "sampler"),
    [(sj.models.MLP(), "dense"), (sj.models.CifarResNet(8), "shared"), (Small(), "reference")],
)
def test_the_samplers_lower_for_cuda(model, sampler):
    with policy.using(ACCELERATOR):
        g = sj.Smoothed(model, random_variables(model, (32, 32, 3)), 0.25, 0.01, sampler=sampler)
        voter, x = g.voter(IMAGES), IMAGES
        layout = voter.layout(len(x), 2000)
        block = voter.block(
            KEY, np.resize(x, (layout.inputs, 32, 32, 3)), np.arange(layout.inputs), layout
        )
        text = for_cuda(counting.count, np.int32([0, 10, 0]), block)
        text += for_cuda(voter.sampler.prepare, voter.model.operands)
    assert layout.draws > 1
    assert "HIGHEST" in text
    assert "lapack" not in text
    # cuDNN and cuBLAS would fuse a ReLU into these, and drop a NaN.
    operations = re.findall(r"stablehlo\.(?!reshape|transpose)(\w+)", text)
    following = {then for first, then in itertools.pairwise(operations) if first == "convolution"}
    assert following == (set() if sampler == "dense" else {"optimization_barrier"})


def test_training_lowers_for_cuda_as_one_loop():
    with policy.using(ACCELERATOR):
        start = Start.of(KEY, Small(), None, DATA)
        feeder = Feeder(Stepper.of(start, RECIPE.replace(objective="trades", penalty_weight=0.1)))
        state, positions = feeder.stepper.initial(start.classifier.variables), feeder.positions
        common = state, KEY, (DATA.x, DATA.labels, None), np.int32(3)
        text = for_cuda(feeder.many_steps, (positions[:, None], positions), common)
    assert len(positions) == 1
    assert "stablehlo.while" in text


@pytest.mark.slow
def test_pieces_add_up_to_the_whole_batchs_gradient():
    recipe = RECIPE.replace(penalty_weight=0.1, penalty_every=2)
    assert Stepper.of(Start.of(KEY, Small(False), None, DATA), recipe).pieces == 4  # of 13, padded
    cut, whole = (
        sj.train(KEY, Small(False), DATA, r) for r in (recipe, recipe.replace(piece_size=50))
    )
    assert_close(cut, whole)


def test_results_do_not_depend_on_the_number_of_cores(monkeypatch):
    runs = []
    for cores in (1, 3):
        monkeypatch.setattr(devices, "cpu_cores", lambda cores=cores: cores)
        runs.append(sj.train(KEY, Small(), DATA, RECIPE))
    assert_trees_equal(*runs)


def test_running_statistics_are_the_mean_over_pieces():
    start = Start.of(KEY, Small(), None, DATA)
    stepper = Stepper.of(start, Recipe(0, batch_size=50, piece_size=25))
    feeder, state = Feeder(stepper), stepper.initial(start.classifier.variables)
    (after,) = feeder.run(state, 1, KEY, KEY)
    rows = np.random.default_rng([0, 0, 0]).permutation(50).reshape(2, 25)
    pieces = map(Piece, IMAGES[rows], DATA.labels[rows], feeder.positions)
    a, b = (jax.jit(stepper.gradient)(state, KEY, piece)[1]["batch_stats"] for piece in pieces)
    assert_close(after.variables["batch_stats"], jax.tree.map(lambda a, b: (a + b) / 2, a, b))


def test_an_objective_that_looks_across_the_batch_gets_all_of_it():
    start = Start.of(KEY, Small(), None, DATA)
    assert Stepper.of(start, RECIPE.replace(s2o="fast")).pieces == 1
    assert Stepper.of(start, RECIPE.replace(s2o="fast", piece_size=20)).pieces == 3
