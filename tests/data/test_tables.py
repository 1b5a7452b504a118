"""CSV and TSV files, as people save them."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from support import ok, refused

import smoothjax as sj
from smoothjax.data import Expected, load_dataset

pytestmark = pytest.mark.quick_compile

ROWS = [(f"{i / 8}", f"{1000 + 37 * i}.5", ("cat", "dog")[i % 2]) for i in range(40)]
CLEAN = "size,mass,label\n" + "".join(",".join(row) + "\n" for row in ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def grouped(separator, thousands, decimal):
    rows = (
        (a.replace(".", decimal), f'"{b[0]}{thousands}{b[1:4]}{decimal}5"', c) for a, b, c in ROWS
    )
    return "".join(separator.join(row) + "\n" for row in [("size", "mass", "label"), *rows])


SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "bars, padded": CLEAN.replace(",", " | "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("dog\n", "dog\n\n,,\n"),
    "title": "Pets, by class and label\nlabel,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "header case": CLEAN.replace("size,mass,label", " Size ,MASS,Label"),
    "row numbers": ","
    + "".join(f"{i - 1}," * bool(i) + r for i, r in enumerate(CLEAN.splitlines(True))),
    "trailing separators": CLEAN.replace("\n", ",\n").rstrip(),
    "thousands": grouped(",", ",", "."),
    "European thousands": grouped(";", ".", ","),
    "spaced thousands": grouped(";", "\u00a0", ","),
}


def read(tmp_path, text, split="train", name="pets.csv", encoding="utf-8", **options):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return load_dataset(tmp_path / name, split, **options)


def rows_of(data):
    return sorted((*x, data.classes[y]) for x, y in zip(data.x.tolist(), data.labels, strict=True))


def test_every_row_is_in_one_split_with_its_values(tmp_path):
    training, test = (rows_of(read(tmp_path, CLEAN, split)) for split in ("train", "test"))
    assert sorted(training + test) == [(float(a), float(b), c) for a, b, c in ROWS]
    assert 4 <= len(test) <= 13


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_reads_as_the_clean_one(how, tmp_path):
    assert rows_of(read(tmp_path, SAVED[how])) == rows_of(read(tmp_path, CLEAN))


def test_utf_16(tmp_path):
    assert rows_of(read(tmp_path, SAVED["tabs"], encoding="utf-16")) == rows_of(
        read(tmp_path, CLEAN)
    )


def test_no_training_row_becomes_a_test_row_when_the_file_is_sorted_or_grows(tmp_path):
    header, *lines = CLEAN.splitlines(True)
    grown = "".join([header, *lines[::-1], *lines, *(f"{i},7,cat\n" for i in range(50))])
    assert not set(rows_of(read(tmp_path, CLEAN))) & set(rows_of(read(tmp_path, grown, "test")))


def test_a_label_that_occurs_once_gets_a_warning(tmp_path):
    with pytest.warns(sj.SmoothjaxWarning, match="line 4, column label: 'cat.' occurs only here"):
        read(tmp_path, CLEAN.replace("1074.5,cat", "1074.5,cat."))


def test_a_split_column_is_followed(tmp_path):
    text = "a,split,y\n1,train,0\n2,Test,1\n3,train,1\n"
    assert read(tmp_path, text, "test").x.tolist() == [[2]]


def test_a_models_table_fixes_the_columns_the_classes_and_the_scale(tmp_path):
    trained = read(tmp_path, CLEAN, standardize=True)
    np.testing.assert_allclose([trained.x.mean(0), trained.x.std(0)], [[0, 0], [1, 1]], atol=1e-6)
    known = {"like": trained.table, "expected": Expected(classes=trained.classes)}
    fresh = read(tmp_path, "label,mass,size\ndog,9,1\ndog,8,2\n", "test", "pets_test.csv", **known)
    assert fresh.labels.tolist() == [1, 1]
    np.testing.assert_allclose(
        fresh.x * trained.table["std"] + trained.table["mean"], [[1, 9], [2, 8]], 1e-4
    )
    assert len(read(tmp_path, CLEAN, "test", "test.csv", **known)) == len(ROWS) - len(trained)
    for text, message in (
        ("size,label\n1,cat", "lacks the column mass"),
        (CLEAN + "1,1,fox", "line 42.*fox"),
    ):
        with pytest.raises(ValueError, match=message):
            read(tmp_path, text, "test", **known)


def test_labels_as_numbers_and_under_other_names(tmp_path):
    text = "id,x,y,kind\n" + "".join(f"{i},{i},{i},{i % 2 * 2 - 1}.0\n" for i in range(20))
    with pytest.warns(sj.SmoothjaxWarning, match="Column id .* left out"):
        data = read(tmp_path, text, label="Kind")
    assert (data.classes, data.input_shape) == (("-1", "1"), (2,))
    np.testing.assert_array_equal(data.labels, data.x[:, 0] % 2)
    data = read(tmp_path, "x,y,target\n" + "".join(f"{i},0.5,{i % 3}\n" for i in range(20)))
    np.testing.assert_array_equal(data.labels, data.x[:, 0] % 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25,", ","), "line 4, column size: the cell is missing"),
        (CLEAN.replace("1074.5", "n/a"), "line 4, column mass: 'n/a' is not a finite number"),
        (CLEAN.replace("1074.5", "NaN"), "line 4, column mass"),
        (CLEAN.replace("1074.5", "1_074"), "line 4, column mass"),
        (CLEAN.replace("1074.5", '"10,5"'), "line 4, column mass: '10,5'"),
        (CLEAN.replace("1074.5,cat", "1074.5"), "line 4, column label: the cell is missing"),
        (CLEAN.replace("1074.5,cat", "1074.5,Cat"), "line 4, column label: .* only in case"),
        (CLEAN.replace("1074.5", "1074,5"), "line 4: 4 cells"),
        (CLEAN.replace("label", "pet"), "--label.*size, mass, pet"),
        (CLEAN.replace("size", "class"), "class or label may be the label"),
        (CLEAN.replace("size", "mass"), "two columns called mass"),
        ("a;label\n1,234;0\n2,500;1\n", "line 2, column a: '1,234' may have decimals or thousands"),
        ("a,label\n1,0.5\n", "line 2, column label: .* neither"),
        ("a,label\n", "no rows"),
        ("", "holds no table"),
        ("PK\x03\x04", "workbook"),
    ],
    ids=range(16),
)
def test_what_cannot_be_read_is_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.quick_compile
@pytest.mark.slow
@pytest.mark.parametrize("name", ["cancer.csv", "cancer.npz"])
def test_the_breast_cancer_table_trains_and_certifies_once_standardised(
    name, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table = load_breast_cancer()
    x, y = table.data, table.target
    np.savez("cancer.npz", x_train=x[::2], y_train=y[::2], x_test=x[1::2], y_test=y[1::2])
    header = ",".join([*table.feature_names, "diagnosis"])
    np.savetxt("cancer.csv", np.c_[x, table.target_names[y]], "%s", ",", header=header, comments="")
    assert "--standardize" in ok("train", name, "mlp", "raw", "--sigma", 0.1, "--epochs", 1).stderr
    assert "own units" in refused("certify", name, "raw", 0.1, "log.tsv", "--standardize")
    ok("train", name, "mlp", "model", "--sigma", 0.25, "--standardize", "--batch", 32, "--lr", 0.01)
    text = ok("certify", name, "model", 0.25, "log.tsv", "--N", 1000).stdout
    assert "L2 distance in standard deviations of each feature" in text
    assert "trained on" not in text
    (found,) = json.loads(ok("report", "log.tsv", "--json", "--radii", 0.25).stdout)
    assert found["certified_accuracy"][0] > 0.85
