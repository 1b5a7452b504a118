"""A new procedure is one class. It gets arrays, a resumable log and a report from that alone."""

import dataclasses
import json
from typing import ClassVar

import numpy as np
import pytest
from scipy import stats
from support import KEY, linear, ok, rows_without_time

import smoothjax as sj
from smoothjax.procedures import ESTIMATION, PROCEDURES, SELECTION, Procedure

pytestmark = pytest.mark.quick_compile

X, LABELS = np.float32([[-2], [-0.4], [0.01], [0.3], [2]]), np.array([0, 0, 1, 0, 1])


@dataclasses.dataclass(frozen=True)
class Hoeffding(Procedure):
    """`certify` with Hoeffding's bound."""

    n: int = 2000
    alpha: float = 0.01

    kind = "hoeffding"
    columns: ClassVar = {"rate": float}

    def run(self, source):
        selected = source.count(SELECTION, range(50)).argmax(1)
        rate = source.count(ESTIMATION, range(self.n))[np.arange(source.size), selected] / self.n
        least = rate - np.sqrt(-np.log(self.alpha) / (2 * self.n))
        radius = source.noise.radius("gaussian", least.clip(0), source.sigma, None)
        return {
            "predict": np.where(radius > 0, selected, sj.ABSTAIN),
            "radius": radius,
            "rate": rate,
        }


class Flaky:
    """The class of x > 0, until it has had `calls` calls."""

    calls = np.inf

    def __call__(self, x):
        self.calls -= 1
        if self.calls < 0:
            raise ConnectionError("The service is down.")
        return (x[:, 0] > 0).astype(int)


def test_it_runs_on_arrays():
    found = sj.Smoothed(linear, np.float32([[0, 1]]), 0.5).run(Hoeffding(), KEY, X)
    assert found["predict"].tolist() == [0, 0, sj.ABSTAIN, 1, 1]
    np.testing.assert_allclose(found["rate"], stats.norm.cdf(np.abs(X[:, 0]) / 0.5), atol=0.04)
    assert (found["radius"] <= np.abs(X[:, 0])).all()


def test_it_fills_a_log_that_resumes_and_reports(tmp_path, monkeypatch):
    model, path = Flaky(), tmp_path / "log.tsv"
    g = sj.Smoothed(sj.BlackBox(model), None, 0.5, batch_size=500)
    whole = g.run_dataset(Hoeffding(), KEY, (X, LABELS), tmp_path / "whole.tsv")
    model.calls = 32
    with pytest.raises(ConnectionError):
        g.run_dataset(Hoeffding(), KEY, (X, LABELS), path)
    assert path.with_suffix(".tsv.partial").exists()
    model.calls = np.inf
    with pytest.raises(ValueError, match="alpha was 0.01, now 0.1"):
        g.run_dataset(Hoeffding(alpha=0.1), KEY, (X, LABELS), path)
    log = g.run_dataset(Hoeffding(), KEY, (X, LABELS), path)
    assert rows_without_time(path) == rows_without_time(whole.name)
    np.testing.assert_array_equal(log["rate"], g.run(Hoeffding(), KEY, X)["rate"])

    monkeypatch.delitem(PROCEDURES, "hoeffding")  # A report needs none of its code.
    (summary,) = json.loads(ok("report", path, "--json", "--radii", "0,0.5").stdout)
    assert (summary["kind"], summary["certified_accuracy"]) == ("hoeffding", [0.6, 0.4])
    assert (summary["settings"]["n"], summary["settings"]["alpha"]) == (2000, 0.01)


def test_a_log_records_its_schedule_and_goes_on_with_it(tmp_path):
    g, path = sj.Smoothed(sj.BlackBox(Flaky()), None, 0.5), tmp_path / "log.tsv"
    usual = sj.procedures.CertifyRadii([0.25], n=1000)
    coarse = dataclasses.replace(usual, schedule=dataclasses.replace(usual.schedule, fine_until=0))
    assert g.run_dataset(coarse, KEY, (X, LABELS), path).settings["schedule"]["fine_until"] == 0
    expected = rows_without_time(path)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    assert g.run_dataset(usual, KEY, (X, LABELS), path)["n"][-1] == 128
    assert rows_without_time(path) == expected
    assert g.run(usual, KEY, X).votes[-1] < 40


def test_weight_noise_is_0_by_default():
    own, zero = (
        sj.sample_votes(KEY, linear, np.eye(1, 2), X, 0.5, *more, n=50) for more in ((), (0,))
    )
    np.testing.assert_array_equal(own, zero)
