import csv
import io
import json
import shutil

import numpy as np
import pytest
from scipy import stats
from support import ROOT, ok, refused

from smoothjax import results

OURS = ROOT / "tests/fixtures/format1/log.tsv"
PUBLISHED = {
    "cohen_cifar10_0.5.tsv": (500, 0.5375, [54.6, 41.4, 32.0, 23.4, 15.2, 9.4]),
    "catrs_mnist_0.5.tsv": (10_000, 1.6999, [98.0, 97.0, 95.4, 92.8, 88.7, 82.5]),
    "smoothadv_cifar10_0.25.tsv": (10_000, 0.5444, [65.6, 57.0, 47.5, 0, 0, 0]),
}


def write(path, radii):
    rows = (
        f"{i}\t{i % 2}\t{i % 2 if r else -1}\t{r}\t{int(r > 0)}\t1\n" for i, r in enumerate(radii)
    )
    path.write_text("idx\tlabel\tpredict\tradius\tcorrect\ttime\n" + "".join(rows))
    return path


def test_the_fields_logs_give_their_published_numbers(real_data):
    folder = real_data("logs")
    paths = [folder / name for name in PUBLISHED]
    found = json.loads(ok("report", *paths, "--json", "--radii", "0.25,0.5,0.75,1,1.25,1.5").stdout)
    for summary, (examples, acr, shares) in zip(found, PUBLISHED.values(), strict=True):
        assert (summary["examples"], round(summary["acr"], 4)) == (examples, acr)
        np.testing.assert_allclose(
            100 * np.array(summary["certified_accuracy"]), shares, atol=0.0501
        )
    assert found[2]["past_cap"] == [False] * 3 + [True] * 3
    curve = np.loadtxt(folder / "catrs_mnist_0.5.curve.tsv")[:, 1]
    ours = results.certified_accuracy(results.read_log(paths[1]), np.arange(len(curve)) * 0.005)
    np.testing.assert_allclose(ours, curve, atol=1e-9)


def test_every_number_of_a_small_log(tmp_path):
    found = results.summarize(
        results.read_log(write(tmp_path / "a", [0.5, 1, 0, 1, 0.25])), [0, 0.5, 2]
    )
    assert found["certified_accuracy"] == [0.8, 0.6, 0]
    assert (found["acr"], found["abstentions"], found["majority_baseline"]) == (0.55, 1, 0.6)
    assert found["intervals"][1] == pytest.approx(tuple(stats.binomtest(3, 5).proportion_ci()))
    assert (found["radius_cap"], found["past_cap"]) == (1, [False, False, True])
    assert [part["acr"] for part in found["per_class"]] == [0.25, 1]


def test_logs_over_different_inputs_are_flagged_and_the_envelope_is_of_curves(tmp_path):
    logs = write(tmp_path / "a", [2, 0]), write(tmp_path / "b", [0, 2, 0.5, 0.5])
    text = ok("report", *logs).stdout
    assert "different inputs (2, 4 examples)" in text
    assert "1.3-98.7" in text
    envelope = json.loads(ok("report", *logs, "--envelope", "--json", "--radii", "0.5,2").stdout)[2]
    assert (envelope["certified_accuracy"], envelope["acr"]) == ([0.75, 0.5], None)


def test_format_1_opens_whole():
    log = results.read_log(OURS)
    assert (len(log), log.finished, log.settings["n"], log.meta["format_version"]) == (
        12,
        True,
        1000,
        1,
    )
    np.testing.assert_allclose(log.recompute()["radius"], log["radius"], rtol=1e-9)
    assert "pixels in [0, 1]" in results.summarize(log)["units"]


@pytest.mark.parametrize("style", ["text", "markdown", "latex", "csv", "json"])
def test_an_unfinished_run_is_marked_in_every_format(tmp_path, style):
    shutil.copy(f"{OURS}.settings.json", tmp_path)
    (tmp_path / "log.tsv").write_text("".join(OURS.read_text().splitlines(True)[:5]))
    text = ok("report", *tmp_path.iterdir(), "--format", style, "--per-class").stdout
    assert "Unfinished: 4 of 12" in text


def test_differing_settings_are_flagged_and_only_ours_can_be_recomputed(tmp_path):
    log = results.read_log(OURS)
    text = results.report([log, log.recompute("kl", 0.01)])
    assert "differ in alpha: 0.001, 0.01" in text
    assert "differ in formula" in text
    assert "vote counts" in refused("report", write(tmp_path / "a", [1]), "--formula", "kl")


def test_file_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = r"=a_b|$\bad{x}$<i>&%.tsv"
    write(tmp_path / name, [1, 0.5])
    assert (
        r"=a\_b\textbar{}\$\textbackslash{}bad\{x\}\$"
        in ok("report", name, "--format", "latex").stdout
    )
    assert r"=a\_b\|\$\\bad{x}\$&lt;i&gt;" in ok("report", name, "--format", "markdown").stdout
    assert (
        list(csv.reader(io.StringIO(ok("report", name, "--format", "csv").stdout)))[1][0]
        == "'" + name
    )
    ok("report", name, "--plot", "a.svg")
    assert r"$\bad{x}$" in (tmp_path / "a.svg").read_text()


def test_plots_are_written_and_never_overwritten_unasked(tmp_path):
    command = "report", OURS, "--plot", tmp_path / "a.png", "--plot-p-lower", tmp_path / "b.pdf"
    ok(*command, "--envelope")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "b.pdf").read_bytes().startswith(b"%PDF")
    assert "--overwrite" in refused(*command, code=3)
    assert ".png, .pdf, .svg" in refused("report", OURS, "--plot", tmp_path / "a.doc")
