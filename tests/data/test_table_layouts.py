"""Tables in the layouts of well-known ones, in every type of file, and their ambiguities."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from support import ok, refused

import smoothjax as sj
from smoothjax.data import Expected, load_dataset
from smoothjax.results import read_log

pytestmark = pytest.mark.quick_compile

RNG, ROWS = np.random.default_rng(0), 120
SIZE, MASS = RNG.normal(5, 1, ROWS).round(2), RNG.normal(900, 200, ROWS).round(1)
BIG = (SIZE > 5).astype(int)
PETS = pd.DataFrame({"size": SIZE, "mass": MASS, "label": np.array(["cat", "dog"])[BIG]})


def pick(*words):
    return RNG.choice(words, ROWS)


def with_gaps(values, mark):
    return np.where(np.arange(ROWS) % 20 == 3, mark, np.asarray(values, object))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(frame, split="all", name="t.csv", saved=(), **options):
    frame.to_csv(name, **{"index": False} | dict(saved))
    return load_dataset(name, split, **options)


def assert_is_pets(data):
    np.testing.assert_array_equal(data.x, np.float32([SIZE, MASS]).T)
    assert (data.classes, data.labels.tolist()) == (("cat", "dog"), BIG.tolist())


def test_every_type_of_file_gives_the_same_rows_and_split():
    PETS.to_csv("t.csv.gz", index=False)
    PETS.to_csv("t.data", index=False)
    PETS.to_parquet("t.parquet")
    PETS.to_excel("t.xlsx", startrow=2, startcol=0)
    for source in ("t.csv.gz", "t.data", "t.parquet", "t.xlsx", PETS):
        assert_is_pets(load_dataset(source, "all"))
        np.testing.assert_array_equal(load_dataset(source).x, read(PETS, "test").x)


def test_other_types_of_file_are_called_that(saved_model, tmp_path):
    for name in ("m.h5", "t.xls"):
        (tmp_path / name).write_bytes(b"\x08\x07\x12\x07pytorch")
    for data, model in (("t.xls", saved_model), ("digits", "m.h5")):
        assert "type of file that smoothjax does not read" in refused(
            "certify", data, model, 1, "o"
        )
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,label\n" * 99)[:-9])
    assert "cut off or damaged" in refused("certify", "t.csv.gz", saved_model, 1, "o")


@pytest.mark.parametrize("label", [3, "3", "last"])
@pytest.mark.parametrize("separator", ",;\t ")
def test_a_file_without_a_header(separator, label):
    assert_is_pets(read(PETS, saved={"header": False, "sep": separator}, label=label))


def test_no_row_of_data_becomes_the_header():
    numbers = pd.DataFrame(RNG.integers(12, size=(60, 9)))
    assert len(read(numbers, saved={"header": False}, label="9")) == 60
    with pytest.raises(ValueError, match="no label column; give --label. It has no header"):
        read(numbers, saved={"header": False})
    loans = pd.DataFrame({"age": SIZE, "income": MASS, "approved": pick("N", "Y")})
    with pytest.raises(ValueError, match="no label column; give --label.*age, income, approved"):
        read(loans)
    words = pd.DataFrame({"class": pick("e", "p"), "cap": pick("x", "y"), "size": pick("a", "b")})
    assert len(read(words)) == len(read(words, saved={"header": False}, label="first")) == ROWS


@pytest.mark.parametrize("names", [[0, 1, 2], [2019, 2020, "kind"], ["0.5", "1.5", "kind"]])
def test_a_header_of_numbers(names):
    assert_is_pets(read(PETS.set_axis(names, axis=1), label="last"))


def test_the_header_may_be_stated():
    frame = PETS.assign(label=BIG).set_axis([400, 402, 1], axis=1)
    assert len(read(frame, label="last", header=True)) == ROWS


@pytest.mark.parametrize(
    ("names", "encoding"), [(["кот", "лис", "рак"], "cp1251"), (["Bär", "Bör"], "cp1252")]
)
def test_names_in_another_encoding_never_merge(names, encoding):
    frame = PETS.assign(label=pick(*names))
    with pytest.raises(ValueError, match="line 2, column label.*--encoding"):
        read(frame, saved={"encoding": encoding})
    assert read(frame, saved={"encoding": encoding}, encoding=encoding).classes == tuple(names)


def test_three_splits():
    frame = PETS.assign(split=np.repeat(["train", "Val", "test"], [70, 20, 30]))
    assert [len(read(frame, split)) for split in ("train", "val", "test")] == [70, 20, 30]
    assert len(read(frame[:90], "test")) == 20


@pytest.mark.parametrize("names", [["a", "b", "c"], [1, 2, 3], [0, 1, 2], [1990, 2000, 2010]])
def test_a_file_that_lacks_a_class_keeps_the_models_numbers(names):
    trained = read(PETS.assign(label=np.resize(names, ROWS)), "train")
    assert trained.num_classes == 3
    later = pd.DataFrame({"size": [1, 2], "mass": [3, 4], "label": names[1:]})
    assert read(later, "test", like=trained.table).labels.tolist() == [1, 2]


def test_labels_are_a_nameless_models_numbers_where_they_fit():
    frame = PETS.assign(label=BIG + 1)
    assert set(read(frame, expected=Expected(num_classes=10)).labels) == {1, 2}
    assert set(read(frame, expected=Expected(num_classes=2)).labels) == {0, 1}


def test_a_new_file_is_all_test_rows_and_a_rounded_one_is_not():
    cancer = load_breast_cancer(as_frame=True).frame
    like = json.loads(json.dumps(read(cancer[:469], "train").table))
    assert len(read(cancer[469:], "test", "holdout.csv", like=like)) == 100
    held_out = read(cancer[:469], "test", like=like)
    assert f"other {469 - len(held_out)} are left out" in held_out.notes[0]
    for rounded in (cancer[:469].round(3), cancer.round(2)[::-1], cancer[100:200].round(3)):
        with pytest.raises(ValueError, match="trained on, but with other values"):
            read(rounded, "test", "test.csv", like=like)
    assert not any(
        f"{value:.1f}" in json.dumps(like) for value in cancer["worst area"] if value % 1
    )


@pytest.mark.parametrize("name", ["PassengerId", "customer_id", "Patient ID", "idx", "userid"])
def test_a_column_that_names_the_rows(name):
    with pytest.warns(sj.SmoothjaxWarning, match=f"Column {name} .* left out"):
        assert_is_pets(read(PETS.assign(**{name: range(ROWS)})))


def test_features_whose_names_only_resemble_those():
    frame = PETS.assign(paid=BIG, uric_acid=SIZE, body_mass_index=MASS, spare=1)
    assert read(frame).input_shape == (6,)
    assert_is_pets(read(frame, drop=["Paid", "uric acid", 6, "last"]))


def test_points_that_may_group_thousands():
    frame = pd.DataFrame({"a": [1.234, 2.468] * 5, "label": [0, 1] * 5})
    with pytest.warns(sj.SmoothjaxWarning, match="--decimal.*read as decimal points"):
        assert read(frame, saved={"sep": "\t"}).x[0] == np.float32(1.234)
    for mark, value in ((".", 1.234), (",", 1234)):
        assert read(frame, saved={"sep": "\t"}, decimal=mark).x[0] == np.float32(value)
    with pytest.raises(ValueError, match="does not have the decimal mark"):
        read(PETS, decimal=",")


def test_a_label_that_is_no_class():
    with pytest.raises(ValueError, match="y or cluster may be the label. Choose with --label"):
        read(pd.DataFrame({"x": range(50), "y": range(50), "cluster": [0, 1] * 25}))
    for frame in (load_diabetes(as_frame=True).frame, PETS.assign(label=SIZE)):
        with pytest.raises(ValueError, match="looks continuous"):
            read(frame)


def test_signals_keep_their_shape_and_units():
    signals = 40 * RNG.normal(size=(ROWS, 2, 50))
    np.savez("signals.npz", x=signals, y=BIG)
    data = load_dataset("signals.npz")
    assert (data.input_shape, data.input_range) == ((2, 50), None)
    np.testing.assert_array_equal(data.x, np.float32(signals))
    ok("train", "signals.npz", "mlp", "m", "--sigma", 5, "--epochs", 2)


def test_text_and_truths_are_one_hot_and_fixed():
    frame = PETS.assign(coat=pick("long", "short", "none"), tame=pick(True, False))
    data = read(frame, fixed=["mass"])
    assert data.feature_names == ["size", "mass", "coat", "coat", "coat", "tame", "tame"]
    assert data.fixed.tolist() == [False] + [True] * 6
    np.testing.assert_array_equal(
        data.x[:, 2:], pd.get_dummies(frame[["coat", "tame"]].astype(str))
    )
    later = read(frame[frame.coat != "long"][frame.columns[::-1]], like=data.table)
    np.testing.assert_array_equal(later.x, data.x[frame.coat != "long"])
    assert later.fixed.tolist() == data.fixed.tolist()

    frame.loc[4, "coat"] = "curly"
    with pytest.raises(
        ValueError, match="line 6, column coat: 'curly' .* never saw.*--drop-missing"
    ):
        read(frame, like=data.table)
    assert len(read(frame, like=data.table, drop_missing=True)) == ROWS - 1


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2024-01-01", periods=ROWS), "line 2, column more: .* date.*--drop 'more'"),
        (pick("01.02.2024", "03.02.2024"), "line 2, column more: .* date"),
        ([f"Said {i} things" for i in range(ROWS)], "line 2, column more: .* free text.*--drop"),
        (with_gaps(SIZE, ""), "line 5, column more: the cell is missing.*--drop-missing"),
        (with_gaps(pick("a", "b"), "?"), "line 5, column more: .* missing.*--drop-missing"),
    ],
    ids=range(5),
)
def test_what_is_no_feature_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        read(PETS.assign(more=column))


def test_a_space_after_each_comma_is_no_separator():
    adult()
    data = load_dataset("t.csv", "all", label="last", drop_missing=True)
    assert (len(data), data.table["categories"]) == (114, {"2": ["Private", "State-gov"]})


def titanic():
    names = [f'Name{i}, Mr. "Nick" Other' for i in range(ROWS)]
    columns = {"PassengerId": range(1, ROWS + 1), "Survived": BIG, "Pclass": pick(1, 2, 3)}
    columns |= {"Name": names, "Sex": pick("male", "female"), "Age": with_gaps(6 * SIZE, "")}
    columns |= {"Ticket": [f"A/{i} 21171" for i in range(ROWS)], "Fare": MASS, "Cabin": ""}
    pd.DataFrame(columns | {"Embarked": pick("S", "C", "Q")}).to_csv("t.csv", index=False)
    options = "--label", "Survived", "--drop", "Name,Ticket,Cabin", "--fixed", "Pclass"
    return (*options, "--drop-missing"), "pclass, sex, embarked"


def adult():
    work = with_gaps(pick("Private", "State-gov"), "?")
    rows = zip((8 * SIZE).astype(int), work, MASS.astype(int), BIG, strict=True)
    with open("t.csv", "w") as file:
        file.writelines(f"{a}, {b}, {c}, {('<=50K', '>50K')[d]}\n" for a, b, c, d in rows)
    return ("--label", "last", "--drop-missing"), "2"


def penguins():
    columns = {"species": np.array(["Adelie", "Gentoo"])[BIG], "island": pick("Dream", "Biscoe")}
    columns |= {
        "bill_length_mm": with_gaps(SIZE, "NA"),
        "sex": with_gaps(pick("male", "female"), "NA"),
    }
    pd.DataFrame(columns | {"year": pick(2007, 2008)}).to_csv("t.csv", index=False)
    return ("--drop-missing",), "island, sex"


def pima():
    np.savetxt("t.csv", np.c_[RNG.integers(12, size=(ROWS, 6)), SIZE, MASS, BIG], "%g", ",")
    return ("--label", 9), None


@pytest.mark.slow
@pytest.mark.parametrize("write", [titanic, adult, penguins, pima])
def test_a_well_known_layout_trains_and_certifies(write):
    options, fixed = write()
    recipe = "--sigma", 0.25, "--standardize", "--batch", 16, "--lr", 0.02, "--hidden", 16
    said = ok("train", "t.csv", "mlp", "m", *recipe, *options).stderr
    assert ("6 rows with a missing cell are left out" in said) == ("--drop-missing" in options)
    text = ok("certify", "t.csv", "m", 0.25, "log", "--N", 500, "--seed", 0).stdout
    assert (f"do not cover a change in these fixed features: {fixed}." in text) == bool(fixed)
    assert "are left out" in text
    assert "trained on" not in text
    assert read_log("log")["correct"].mean() > 0.7
