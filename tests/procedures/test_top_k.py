"""Top-k certificates."""

import numpy as np
import pytest
from scipy import special
from support import KEY, assert_rarely, linear, ok, refused, rows_without_time

import smoothjax as sj

pytestmark = pytest.mark.quick_compile


def test_the_radii_are_the_authors(real_data):
    table = np.loadtxt(real_data("top_k/counts.txt"), int)
    theirs = np.loadtxt(real_data("top_k/radii.txt"), skiprows=1)[:, 1]
    ours = sj.top_k_radius(table[:, :10], table[:, 10], 3, 0.25, 0.001)
    np.testing.assert_allclose(ours, theirs, atol=0.005)


def test_top_1_of_two_classes_is_the_usual_radius_at_half_of_alpha():
    usual = sj.gaussian_radius(sj.lower_bound(9000, 10_000, 0.005), 0.5)
    assert sj.top_k_radius([9000, 1000], 0, 1, 0.5, 0.01) == pytest.approx(usual, abs=1e-9)
    assert sj.top_k_radius([9000, 1000], 1, 1, 0.5, 0.01) == 0


def bands(_, x):
    """Class 0 below x = -1, class 1 up to 1, and class 2 above that."""
    return x[:, :1] * np.float32([[-1, 0, 1]]) - np.float32([[1, 0, 1]])


@pytest.mark.parametrize("boxed", [False, True])
def test_a_radius_ends_before_the_label_leaves_the_top_k(boxed):
    # Class 0 is second to last exactly while x < 0.
    model = sj.BlackBox(lambda x: bands(None, x)) if boxed else bands
    x = np.float32([[-0.5], [-1.2], [0.5]])
    found = sj.Smoothed(model, None, 1.0).certify_top_k(KEY, x, [0, 0, 0], 2, n=20_000)
    assert (found.radius[:2] <= -x[:2, 0]).all()
    assert (found.radius[:2] > -0.85 * x[:2, 0]).all()
    assert found.radius[2] == 0


@pytest.mark.parametrize("rates", [[0.5, 0.2499, 0.2501], [0.5, 0.2499, 0.2501, 0]])
def test_failures_are_rare_when_the_label_is_just_outside_the_top_k(rates):
    counts = np.random.default_rng(0).multinomial(300, rates, 20_000)
    radii = sj.top_k_radius(counts, np.ones(20_000, int), 2, 1.0, 0.3)
    assert radii.any()
    assert_rarely(np.count_nonzero(radii), 20_000, 0.3 * 2 / 3)


def test_failures_are_rare_when_the_radius_is_known():
    counts = np.random.default_rng(0).multinomial(200, [0.9, 0.1], 20_000)
    radii = sj.top_k_radius(counts, np.zeros(20_000, int), 1, 1.0, 0.1)
    assert_rarely(np.count_nonzero(radii > special.ndtri(0.9)), 20_000, 0.05)


def test_what_cannot_work_says_what_would():
    g, x = sj.Smoothed(linear, np.eye(3), 0.5), np.eye(3)
    with pytest.raises(ValueError, match="Use k <= 2"):
        g.certify_top_k(KEY, x, [0, 1, 2], 3)
    with pytest.raises(ValueError, match="Use n >= 8"):
        g.certify_top_k(KEY, x, [0, 1, 2], 2, n=7)
    assert g.certify_top_k(KEY, 9 * x, [0, 1, 2], 2, n=8).radius.all()
    with pytest.raises(ValueError, match="as many labels"):
        g.certify_top_k(KEY, x, [0, 1], 2)
    with pytest.raises(ValueError, match="gaussian"):
        sj.Smoothed(linear, np.eye(3), 0.5, noise="laplace").certify_top_k(KEY, x, [0, 1, 2], 2)
    with pytest.raises(ValueError, match="num_classes"):
        box = sj.BlackBox(lambda x: x.argmax(1))
        sj.Smoothed(box, None, 0.5).certify_top_k(KEY, x, [0, 1, 2], 1)


def test_the_command_shards_and_reports(saved_model, tmp_path):
    def run(name, *more):
        common = "--N", 500, "--max", 40, "--seed", 0
        return ok("certify", "digits", saved_model, 0.25, tmp_path / name, *common, *more).output

    assert "Top-3" in run("top3.tsv", "--top-k", 3)
    run("top1.tsv", "--top-k", 1)
    top3, top1 = (sj.results.read_log(tmp_path / f"top{k}.tsv") for k in (3, 1))
    assert (top3["radius"] >= top1["radius"]).all()
    assert top3["radius"].mean() > top1["radius"].mean() > 0
    run("odd.tsv", "--top-k", 3, "--shard", "1/2")
    assert rows_without_time(tmp_path / "odd.tsv") == rows_without_time(top3.name)[1::2]
    (tmp_path / "top3.tsv.settings.json").unlink()
    assert "Top-3" in ok("report", top3.name).output
    assert "k <= 9" in refused(
        "certify", "digits", saved_model, 0.25, tmp_path / "o", "--top-k", 10
    )
