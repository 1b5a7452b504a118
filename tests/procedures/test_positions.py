"""Certified masks and tags."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import KEY, assert_rarely, ok, refused

import smoothjax as sj
from smoothjax.data import load_dataset
from smoothjax.noise import GAUSSIAN
from smoothjax.procedures import CertifyPositions, Source, positions
from smoothjax.statistics import quantiles

pytestmark = pytest.mark.quick_compile


def threshold(w, x):
    """Class 1 where a pixel is above 0.5, so a pixel's true radius is its distance from that."""
    return jnp.concatenate([0 * x, w * (x - 0.5)], -1)


X = np.float32([[0, 0.3, 0.5], [0.7, 1, 0.1]]).reshape(1, 2, 3, 1)
CERTIFIED = [[[0, -1, -1], [-1, 1, 0]]]


@pytest.mark.parametrize(
    ("model", "params", "options"),
    [
        (threshold, np.ones(1), {}),
        (threshold, np.ones(1), {"weight_sigma": 0.1, "sampler": "reference"}),
        (threshold, np.ones(1), {"denoiser": lambda x, sigma: x.clip(0, 1)}),
        (sj.BlackBox(lambda x: (x[..., 0] > 0.5).astype(int)), None, {}),
    ],
)
def test_only_positions_beyond_the_radius_are_certified(model, params, options):
    g = sj.Smoothed(model, params, 0.25, **options)
    assert g.certify_positions(KEY, X, 0.21, n=1000).prediction.tolist() == CERTIFIED


def test_a_scale_stretches_the_radius():
    g = sj.Smoothed(threshold, np.ones(1), 0.125, feature_scale=2)
    assert g.certify_positions(KEY, X, 0.105, n=1000).prediction.tolist() == CERTIFIED


def test_tags_on_a_sequence_take_the_dense_sampler():
    g = sj.Smoothed(lambda w, x: (x @ w).reshape(-1, 2, 2), np.eye(4), 0.25, 0.01)
    x = np.float32([[2, 0, 0, 2], [0, 0, 0, 2]])
    assert g.voter(x, procedure=CertifyPositions(0.2)).name == "dense"
    assert g.certify_positions(KEY, x, 0.2).prediction.tolist() == [[0, 1], [-1, 1]]


def test_holm_steps_down():
    p_values = np.array([[0.04, 0.01, 0.02, 0.001], [0.013, 0.014, 0.02, 0.04]])
    assert quantiles.holm(p_values, 0.05).tolist() == [[True] * 4, [False] * 4]
    assert quantiles.holm(np.array([0.01, 0.03, 0.04]), 0.05).tolist() == [True, False, False]


class OnTheThreshold(Source):
    """Every position's vote rate is just what the radius would need."""

    size, sigma, noise, output_shape = 4000, 1.0, GAUSSIAN, (20, 2)

    def count(self, stream, draws, rows=None):
        rng = np.random.default_rng(stream)
        own = rng.binomial(len(draws), stats.norm.cdf(0.3), (self.size, 20))
        return np.stack([own, len(draws) - own], -1)


def test_an_input_has_any_false_position_with_chance_alpha():
    found = CertifyPositions(0.3, n0=100, n=100, alpha=0.2).run(OnTheThreshold())
    failures = (found["predict"] != sj.ABSTAIN).any(1).sum()
    assert failures > 0.08 * OnTheThreshold.size
    assert_rarely(failures, OnTheThreshold.size, 0.2)


def test_what_cannot_work_says_what_would():
    g = sj.Smoothed(threshold, np.ones(1), 0.25)
    with pytest.raises(ValueError, match="Use n >= 51"):
        g.certify_positions(KEY, X, 0.25, n=50)
    assert (g.certify_positions(KEY, X + 9, 0.25, n=51).prediction == 1).all()
    with pytest.raises(ValueError, match="certify_positions"):
        g.certify(KEY, X)
    with pytest.raises(ValueError, match=r"\(batch, positions..., classes\)"):
        g.certify_positions(KEY, np.ones((2, 3)), 0.25)


def test_a_report_counts_labelled_positions_and_joins_shards(tmp_path):
    g, masks = sj.Smoothed(threshold, np.ones(1), 0.25), [[[0, 0, -1], [1, 1, 1]]]
    data = np.repeat(X, 2, 0), np.repeat(masks, 2, 0)
    procedure = CertifyPositions(0.21, n=1000)
    shards = [g.run_dataset(procedure, KEY, data, tmp_path / f"{i}", shard=(i, 2)) for i in (0, 1)]
    log = sj.results.merge_logs(shards)
    assert log["predict"].tolist() == ["1x0 3x-1 1x1 1x0"] * 2
    assert positions.unpacked(log["label"][0], 6).tolist() == np.ravel(masks).tolist()
    found = sj.results.summarize(log)
    assert (found["certified_accuracy"], found["plain_accuracy"]) == (2 / 5, 4 / 5)
    assert (found["mean_iou"], found["abstentions"]) == (1 / 3, 6)


def scenes(count):
    """Bright squares on a dark ground, with a top row that has no label."""
    masks, rng = np.zeros((count, 8, 8), np.uint8), np.random.default_rng(count)
    for mask, (top, left) in zip(masks, rng.integers(1, 5, (count, 2)), strict=True):
        mask[top : top + 4, left : left + 4] = 1
    images = 255 * masks
    masks[:, 0] = 255
    return images, masks


def save_scenes(folder, images, masks):
    for kind, arrays, ending in (("Images", images, ""), ("masks", masks, "_mask")):
        (folder / kind).mkdir(parents=True)
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(folder / kind / f"{number}{ending}.png")


def test_masks_come_from_a_folder_or_a_file(tmp_path):
    images, masks = scenes(5)
    save_scenes(tmp_path / "scenes/test", images, masks)
    np.savez(tmp_path / "scenes.npz", images=images, masks=masks)
    for source in (tmp_path / "scenes", tmp_path / "scenes.npz"):
        with pytest.raises(ValueError, match="--ignore 255"):
            load_dataset(source)
        data = load_dataset(source, ignore=255)
        assert (data.task, data.num_classes) == ("positions", 2)
        np.testing.assert_array_equal(data.labels, masks.astype(np.int8))
        np.testing.assert_array_equal(data.inputs(slice(None))[..., 0], images / 255)
    resized = load_dataset(
        tmp_path / "scenes", expected=sj.data.Expected(image_size=21), ignore=255
    )
    agree = (resized.inputs(slice(None), seed=(0,))[..., 0] > 0.5) == (resized.labels == 1)
    assert agree.mean() > 0.98
    np.savez(tmp_path / "binary.npz", x=images, y=images)
    assert load_dataset(tmp_path / "binary.npz").labels.max() == 1
    (tmp_path / "scenes/test/masks/3_mask.png").unlink()
    with pytest.raises(ValueError, match=r"no mask .*3\.png"):
        load_dataset(tmp_path / "scenes", ignore=255)


@pytest.mark.slow
def test_a_unet_trains_and_certifies_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_scenes(tmp_path / "scenes/train", *scenes(64))
    save_scenes(tmp_path / "scenes/test", *scenes(6))
    training = "train", "scenes", "unet", "model", "--sigma", 0.25, "--ignore", 255
    assert "masks" in refused(*training, "--augment", "shift")
    ok(*training, "--epochs", 30)
    ok("certify", "scenes", "model", 0.25, "log.tsv", "--radius", 0.1, "--N", 100)
    result = ok("report", "log.tsv", "--json", "--plot", "masks.png")
    assert json.loads(result.stdout)[0]["mean_iou"] > 0.9
    assert "--data" not in result.stderr
    (tmp_path / "scenes").rename("moved")
    assert "--data" in ok("report", "log.tsv", "--plot", "bare.png").stderr
    assert "IoU" in ok("report", "log.tsv", "--format", "html", "--data", "moved").stdout
