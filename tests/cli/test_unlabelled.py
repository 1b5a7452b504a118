"""Inputs without labels, and their names in logs and reports."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import KEY, linear, ok, refused

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

NAMES = [
    "=1+1.png",
    'a "b"\tc.png',
    "<script>x.png",
    "1 2 3 4 5 6 7 8 9 10 11 12 13 14.png",
    "é.png",
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path, digits):
    (tmp_path / "photos").mkdir()
    for name, image in zip(sorted(NAMES), digits[1].x[2:], strict=False):
        Image.fromarray(np.uint8(255 * image[..., 0])).save(tmp_path / "photos" / name)
    return digits[1].labels[2:7].tolist()


@pytest.mark.parametrize("command", [["predict"], ["certify"], ["certify", "--radii", "0.01"]])
def test_a_flat_folder_gets_names_that_stay_text(saved_model, photos, command):
    arguments = *command, "photos", saved_model, 0.25, "log.tsv", "--N", 1000, "--seed", 0
    assert "no labels" in ok(*arguments).stdout
    with open("log.tsv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert list(rows[0])[-2:] == ["name", "class_name"]
    assert [row["name"] for row in rows][2:4] == ["'=1+1.png", 'a "b"\\tc.png']
    assert [row["class_name"] for row in rows] == list(map(str, photos))
    log = sj.results.read_log("log.tsv")
    assert log["name"].tolist() == [name.replace("\t", "\\t") for name in sorted(NAMES)]
    (summary,) = json.loads(ok("report", "log.tsv", "--json").stdout)
    assert "accuracy" not in summary
    assert sum(part["answers"] for part in summary["per_class"]) == 5
    page = ok("report", "log.tsv", "--format", "html").stdout
    assert "&lt;script&gt;x.png" in page
    assert "<script" not in page


def test_an_unfinished_log_resumes_with_its_names(saved_model, photos, tmp_path):
    arguments = "certify", "photos", saved_model, 0.25, "log.tsv", "--N", 200
    ok(*arguments)
    whole = sj.results.read_log("log.tsv")
    (tmp_path / "log.tsv").write_bytes((tmp_path / "log.tsv").read_bytes()[:-150])
    ok(*arguments)
    for column, values in sj.results.read_log("log.tsv").columns.items():
        np.testing.assert_array_equal(values, whole[column])
    assert np.isnan(sj.results.certified_accuracy(whole, [0])).all()
    ok("report", "log.tsv", "--plot", "share.png")
    assert "needs labels" in refused(*arguments[:4], "top.tsv", "--top-k", 2)
    assert "needs labels" in refused("train", "photos", "mlp", "model", "--sigma", 0.25)


def test_one_image_and_arrays_are_answered(saved_model, photos, digits):
    x = digits[1].x[2:7]
    np.save("x.npy", x)
    np.save("one.npy", x[0, ..., 0])
    np.savez("bare.npz", x)
    np.savez("named.npz", x=x, names=list("abcde"))
    for source, names in {
        "photos/é.png": ["é.png"],
        "one.npy": ["0"],
        "x.npy": list("01234"),
        "bare.npz": list("01234"),
        "named.npz": list("abcde"),
    }.items():
        ok("predict", source, saved_model, 0.25, "log.tsv", "--N", 200, "--overwrite", "--seed", 0)
        log = sj.results.read_log("log.tsv")
        assert log["name"].tolist() == names
        assert log["predict"].tolist() == (photos[4:] if "é" in source else photos[: len(names)])
    np.savez("odd.npz", x=x, digit=photos)
    assert "Name the arrays" in refused("predict", "odd.npz", saved_model, 0.25, "odd.tsv")


def test_a_table_gets_its_ids_and_the_names_of_the_classes():
    size = np.arange(100) % 20
    kinds = np.where(size > 9, "@big", "small, very")
    table = pd.DataFrame(
        {"id": [f"-{i}x" for i in range(100)], "a": size, "b": -size, "kind": kinds}
    )
    table.to_csv("train.csv", index=False)
    ok("train", "train.csv", "mlp", "model", "--sigma", 1, "--label", "kind", "--batch", 10)
    new = table.iloc[[0, 19]]
    for rows in (new[["b", "id", "a"]], new.assign(kind="")):
        rows.to_csv("new.csv", index=False)
        result = ok("predict", "new.csv", "model", 1, "log.tsv", "--N", 100, "--overwrite")
        assert "no label" in result.stderr
        cells = pd.read_csv("log.tsv", sep="\t")[["name", "class_name"]].to_numpy().tolist()
        assert cells == [["'-0x", "small, very"], ["'-19x", "'@big"]]
    new.assign(name="private", kind="").to_csv("new.csv", index=False)
    ok("predict", "new.csv", "model", 1, "log.tsv", "--N", 100, "--overwrite", "--drop", "id")
    assert sj.results.read_log("log.tsv")["name"].tolist() == ["line 2", "line 3"]
    new[["id", "a"]].to_csv("short.csv", index=False)
    assert "lacks the column b" in refused("predict", "short.csv", "model", 1, "short.tsv")


def test_a_page_states_all_that_an_auditor_asks_and_no_key(saved_model, tmp_path):
    ok("certify", "digits", saved_model, 0.25, "log.tsv", "--N", 300, "--max", 60)
    log = sj.results.read_log("log.tsv")
    ok("report", "log.tsv", "--format", "html", "-o", "report.html")
    page, markdown = (
        (tmp_path / "report.html").read_text("ascii"),
        sj.results.report([log], format="markdown"),
    )
    facts = "model_sha256", "data_sha256", "begun_on", "model", "dataset"
    for text in (page, markdown):
        for fact in (*map(log.meta.get, facts), "n = 300", "alpha = 0.001", "sigma = 0.25", "5%"):
            assert fact in text
        assert f"smoothjax {sj.__version__}" in text
        assert not any(str(word) in text for word in log.meta["seed"])
    for heading in ("The claim", "by class", "least robust", "not promised"):
        assert heading in page
    assert f"{log.plain_score:.1%}" in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}
    assert "exists" in refused("report", "log.tsv", "-o", "report.html", code=3)


def test_the_plain_accuracy_is_without_noise_or_denoiser(tmp_path):
    g = sj.Smoothed(linear, np.eye(2), 0.1, denoiser=lambda x, sigma: x[:, ::-1])
    log = g.run_dataset(sj.procedures.Certify(n=50), KEY, (np.eye(2)[[0, 1, 1]], [0, 1, 0]), "log")
    assert (log.plain_score, log["correct"].mean()) == (2 / 3, 1 / 3)
    assert sj.results.read_log("log").plain_score == 2 / 3
