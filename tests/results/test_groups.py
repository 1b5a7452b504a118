"""From a folder of logs to a paper's table and figure."""

import itertools
import json
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from support import ROOT, assert_rarely, ok, refused

from smoothjax import results
from smoothjax.results import Log, plots

OURS = ROOT / "tests/fixtures/format1/log.tsv"
# Of 10 inputs, how many are certified to 0.4 and how many of those to 0.9, for each seed.
RUNS = {
    ("plain", 0.25): [(9, 0), (8, 0), (10, 0)],
    ("plain", 0.5): [(6, 2), (10, 4), (5, 3)],
    ("ours", 0.25): [(10, 0), (10, 0), (10, 0)],
    ("ours", 0.5): [(8, 5), (7, 6), (9, 7)],
}
GROUPS = "--group", "plain=logs/plain/**", "--group", "ours=logs/ours/*/*", "--radii", "0.4,0.9"


def write(path, radii):
    rows = (f"{i}\t1\t{1 if r else -1}\t{r}\t{int(r > 0)}\t1\n" for i, r in enumerate(radii))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("idx\tlabel\tpredict\tradius\tcorrect\ttime\n" + "".join(rows))


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for (method, sigma), seeds in RUNS.items():
        for seed, (near, far) in enumerate(seeds):
            radii = [0.9] * far + [0.4] * (near - far) + [0] * (10 - near)
            write(tmp_path / f"logs/{method}/noise_{sigma}/seed{seed}.tsv", radii)


def test_a_group_is_a_row_for_each_sigma_and_its_envelope_is_of_means():
    rows = json.loads(ok("report", *GROUPS, "--json", "--envelope").stdout)
    assert [(row["group"], row["sigma"], row["count"]) for row in rows[:4]] == [
        (*run, 3) for run in RUNS
    ]
    for row, seeds in zip(rows, np.divide(list(RUNS.values()), 10), strict=False):
        np.testing.assert_allclose(row["certified_accuracy"], seeds.mean(0))
        np.testing.assert_allclose(row["certified_accuracy_std"], seeds.std(0, ddof=1), atol=1e-12)
        assert row["acr"] == pytest.approx(seeds.mean(0) @ [0.4, 0.5])
    assert (rows[4]["group"], rows[4]["acr"]) == ("plain", None)
    assert rows[4]["certified_accuracy"] == pytest.approx(
        [0.9, 0.3]
    )  # The best seeds have 1 and 0.4.
    in_python = results.report({"plain": "logs/plain/*/*.tsv"}, [0.4, 0.9], format="json")
    assert json.loads(in_python) == rows[:2]


def test_the_best_of_a_column_is_bold_and_notes_appear_once():
    text = ok("report", *GROUPS, "--format", "markdown").stdout
    assert text.count("**60.0 ± 10.0**") == 1
    assert "**30.0" not in text
    assert text.count("read from the file's name") == text.count("Past the cap") == 1


def test_twelve_logs_get_short_labels_and_a_row_each(tmp_path):
    table = ok("report", *sorted(tmp_path.rglob("*.tsv"))).stdout.split("\n\n")[0].splitlines()
    assert len(table) == 14
    assert table[1].split()[:2] == ["ours/noise_0.25/seed0", "0.25"]


def test_patterns_and_names():
    assert "'logs/none*' of the group a matches no log" in refused(
        "report", "--group", "a=logs/none*"
    )
    assert "NAME=GLOB" in refused("report", "--group", "logs/*")
    assert "at least one LOG" in refused("report")
    twice = "--group", "λ=10=logs/ours/noise_0.5/*", "--group", "λ=10=logs/ours/*0.5/seed0.tsv"
    (row,) = json.loads(ok("report", *twice, "--json").stdout)
    assert (row["group"], row["count"]) == ("λ=10", 3)


def test_the_shards_of_a_run_are_one_log_and_not_seeds(tmp_path):
    header, *rows = OURS.read_text().splitlines(True)
    settings = json.loads((OURS.parent / "log.tsv.settings.json").read_text())
    for i in range(2):
        (tmp_path / f"part{i}").write_text("".join([header, *rows[i::2]]))
        (tmp_path / f"part{i}.settings.json").write_text(json.dumps(settings | {"shard": [i, 2]}))
    (row,) = json.loads(ok("report", "--group", "a=part*", "--json").stdout)
    assert (row["count"], row["examples"], row["acr_std"]) == (1, 12, None)
    assert "gap" in refused("report", "--group", "a=part0")


def test_the_latex_compiles_whatever_the_names(tmp_path):
    name = r"[λ_1] & 5% #$\bad{x}^~ S²O -- Σ ≥"
    text = ok("report", "--group", f"{name}=logs/ours/**", *GROUPS, "--format", "latex").stdout
    assert r"\textbf{60.0 $\pm$ 10.0}" in text
    assert text.isascii()
    text += ok("report", "--group", "Bär, кот, 猫 ą ⊕=logs/ours/**", "--format", "latex").stdout
    assert "Bär" in text
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{text}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], check=True, capture_output=True)


def test_curves_have_bands_their_own_colours_and_dashes_and_a_legend_off_them(tmp_path):
    figure = plots.plot_curves(sorted(tmp_path.rglob("*.tsv")))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    curves = [line for line in axes.lines if len(line.get_xdata()) > 1]
    assert len({line.get_color() for line in curves}) == len(axes.collections) == 12
    assert len({(line.get_linestyle(), line.get_marker()) for line in curves[:5]}) == 5
    assert not axes.get_legend().get_window_extent().overlaps(axes.get_window_extent())
    assert axes.get_legend().get_texts()[-1].get_text() == "the most that n can certify"
    ok("report", *GROUPS, "--envelope", "--plot", "a.pdf")
    assert b"Type3" not in (tmp_path / "a.pdf").read_bytes()


def test_two_logs_on_the_same_inputs_get_their_paired_difference():
    paths = "logs/plain/noise_0.5/seed0.tsv", "logs/ours/noise_0.5/seed0.tsv"
    found = json.loads(ok("report", *paths, "--radii", "0.4,0.9", "--json").stdout)[1]["paired"]
    assert found["certified_accuracy"] == [0.2, 0.3]
    gains = np.subtract(*(results.read_log(path)["radius"] for path in paths[::-1]))
    assert found["acr_interval"] == pytest.approx(
        tuple(stats.ttest_1samp(gains, 0).confidence_interval())
    )
    assert "+20.0" in ok("report", *paths, "--radii", "0.4").stdout
    ours = results.read_log(OURS)
    assert "shared their noise" in results.report([ours, ours.recompute("kl")])
    with pytest.raises(ValueError, match="cannot be paired"):
        results.compare(ours, results.read_log(paths[0]))


@pytest.mark.parametrize("largest", [1.8e-5, 1.8e-4, 0.0018, 0.018, 1.8, 1800])
def test_the_labels_of_the_radius_axis_do_not_collide(largest):
    figure, axes = plots.panels()
    axes.plot([0, largest], [1, 0], gid="a model")
    plots.style_accuracy(axes)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert len(boxes) > 3
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_the_paired_interval_covers_as_often_as_stated():
    rng, misses, idx = np.random.default_rng(0), 0, np.arange(200)
    for _ in range(500):
        kinds = rng.choice(
            4, 200, p=[0.6, 0.03, 0.08, 0.29]
        )  # both, the first, the second, neither
        pair = (
            Log(
                "",
                {
                    "idx": idx,
                    "label": idx,
                    "radius": np.ones(200),
                    "correct": np.isin(kinds, (0, own)),
                },
            )
            for own in (1, 2)
        )
        low, high = results.compare(*pair, [1])["intervals"][0]
        misses += not low <= 0.05 <= high
        assert high - low < 0.15
    assert_rarely(misses, 500, 0.05)
