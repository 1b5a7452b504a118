import json

import certify_radii as benchmark
import numpy as np
import pytest
from scipy import stats
from support import KEY, assert_rarely, linear, ok, refused, rows_without_time

import smoothjax as sj
from smoothjax.procedures import CertifyRadii
from smoothjax.results import plots, read_log, summarize

pytestmark = pytest.mark.quick_compile

RADII = [0, 0.5, 1, 1.5, 2, 2.5]
THRESHOLD = np.array([[0.0, 1.0]])  # The true radius is |x|.


@pytest.mark.parametrize(
    ("true_radius", "radii"), [(0, RADII), (1, RADII), (2.5, RADII), (0.5, [0.5, 1]), (1, [0.5, 1])]
)
def test_a_rate_on_a_threshold_is_rarely_certified_there_or_beyond(true_radius, radii):
    source = benchmark.Simulated(np.full(20_000, stats.norm.cdf(true_radius)), 1.0)
    found = CertifyRadii(radii, alpha=0.1).run(source)
    false = (found["predict"] >= 0) & (found["radius"] >= true_radius)
    assert_rarely(false.sum(), 20_000, 0.1)
    assert false.sum() > 100


@pytest.mark.parametrize("name", benchmark.LOGS)
def test_votes_saved_and_accuracy_lost_on_published_rates(name, real_data):
    sigma, wanted = benchmark.LOGS[name]
    fewer, lost = benchmark.whole_grid(real_data("logs") / name, sigma)
    assert fewer >= wanted
    assert lost <= 1


@pytest.mark.parametrize(("name", "most"), benchmark.FEW_VOTES.items())
def test_two_small_radii_take_few_votes(name, most, real_data):
    votes, lost = benchmark.two_radii(real_data("logs") / name, 0.5)
    assert votes <= most
    assert lost <= 0.5


def test_each_input_gets_the_largest_radius_under_its_true_one():
    x = np.array([0.1, -0.35, 0.6, -0.9, 5.0])[:, None]
    found = sj.certify_radii(KEY, linear, THRESHOLD, x, [0.75, 0.25, 0.5, 0.5], 0.5, 0)
    assert found.radius.tolist() == [0, 0.25, 0.5, 0.75, 0.75]
    assert found.prediction.tolist() == [sj.ABSTAIN, 0, 1, 0, 1]
    assert found.votes.max() < 10_000


@pytest.mark.parametrize(
    ("radii", "message"),
    [
        ([], "non-empty"),
        (0.5, "non-empty"),
        ([0.5, -0.25], "0 or more, got -0.25"),
        ([float("nan")], "finite"),
        ([0.25, 2.2], r"cannot certify radius 2.2.*max_n >= \d+"),
        ([2.6], "past 5 sigma"),
        (np.linspace(0, 1, 1001), "at most 1,000"),
    ],
)
def test_bad_radii_are_named(radii, message):
    with pytest.raises(ValueError, match=message):
        sj.certify_radii(KEY, linear, THRESHOLD, np.ones((1, 1)), radii, 0.5, 0)


@pytest.mark.slow
def test_logs_shard_resume_and_report(saved_model, trained, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "certify", "digits", saved_model, 0.25, "--radii", "0.1,0.3,0.5", "--N", 2000
    command += "--seed", 0
    ok(*command, "all")
    log, noise = read_log("all"), sj.relative_sigma(trained[1], 0.05)
    found = sj.certify_radii(KEY, *trained, digits[1].x, [0.1, 0.3, 0.5], 0.25, noise, 2000)
    right = found.selected == digits[1].labels
    np.testing.assert_array_equal(log["radius"], found.radius * right)
    assert (log["n"][~right] == 0).all()
    assert not right.all()

    (summary,) = json.loads(ok("report", "all", "--json").stdout)
    assert (summary["radii"], summary["acr"]) == ([0.1, 0.3, 0.5], None)
    shares = [np.mean(right & (found.radius >= r)) for r in summary["radii"]]
    assert summary["certified_accuracy"] == shares
    assert summarize(log, [0, 0.2, 3 * 0.1])["certified_accuracy"] == [None, None, shares[1]]
    (line,) = plots.plot_curves([log]).axes[0].lines
    assert (line.get_linestyle(), line.get_marker(), list(line.get_ydata())) == (
        "None",
        "o",
        shares,
    )

    for shard in (0, 1):
        ok(*command, f"s{shard}", "--shard", f"{shard}/2")
    (merged,) = json.loads(ok("report", "s0", "s1", "--merge", "--json").stdout)
    assert merged["certified_accuracy"] == shares
    expected, content = rows_without_time("all"), (tmp_path / "all").read_bytes()
    (tmp_path / "all").write_bytes(content[:3000])
    ok(*command, "all")
    assert rows_without_time("all") == expected
    assert "radii was" in refused(*command, "all", "--radii", "0.1,0.3")
    assert "not two of them" in refused(*command, "both", "--radius", 0.1)
    (tmp_path / "all.settings.json").unlink()
    bare = summarize(read_log("all"))
    assert (bare["acr"], bare["certified_accuracy"]) == (None, shares)
