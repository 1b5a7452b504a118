"""Files that used to be read as something that they are not."""

import numpy as np
import pytest
from PIL import Image
from support import ok, refused

import smoothjax as sj
from smoothjax.data import Expected, load_dataset

pytestmark = pytest.mark.quick_compile

X, Y = np.arange(24, dtype=np.float32).reshape(8, 3), np.arange(8) % 2


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(root, *names, pixels=None, **options):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image = np.full((4, 4), 100, np.uint8) if pixels is None else pixels
        Image.fromarray(image).save(root / name, "JPEG" if ".j" in name else "PNG", **options)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("seg_train", "seg_test"),
        ("TrainSet", "validation set"),
        ("train", "testdata"),
    ],
)
def test_split_folders_by_other_names(tmp_path, train, test):
    put(
        tmp_path,
        *(f"{train}/{c}/{i}.png" for c in "ab" for i in "01"),
        f"{test}/a/0.png",
        f"{test}/b/0.png",
    )
    training, testing = (load_dataset(tmp_path, split) for split in ("train", "test"))
    assert (training.classes, len(training), len(testing), testing.undivided) == (
        ("a", "b"),
        4,
        2,
        False,
    )


def test_folders_that_only_look_like_splits(tmp_path):
    put(tmp_path / "a", "bullet_train/old/0.png", "bus/0.png")
    assert load_dataset(tmp_path / "a").classes == ("bullet_train", "bus")
    put(tmp_path / "b", *(f"{part}/{c}/0.png" for part in ("lernen", "pruefen") for c in "ab"))
    with pytest.warns(sj.SmoothjaxWarning, match="If there are splits"):
        load_dataset(tmp_path / "b")


@pytest.mark.parametrize(
    "keys", [("xtest", "ytest"), ("testX", "testY"), ("X-val", "Y-val"), ("x_te", "y_te")]
)
def test_a_test_set_beside_plain_keys(keys):
    np.savez("data.npz", x=X[:6], y=Y[:6], **dict(zip(keys, (X[6:], Y[6:]), strict=True)))
    training, test = (load_dataset("data.npz", split) for split in ("train", "test"))
    assert (len(training), test.x.tolist(), training.undivided) == (6, X[6:].tolist(), False)


def test_arrays_left_over_that_may_be_a_split():
    np.savez("data.npz", x=X[:6], y=Y[:6], holdout=X[6:], answers=Y[6:])
    with pytest.raises(ValueError, match="holdout.*may be another split"):
        load_dataset("data.npz")
    np.savez("data.npz", x=X, y=Y, mean=X[0], names=np.array(list("abc")))
    assert len(load_dataset("data.npz")) == 8


def test_a_table_of_bytes_keeps_its_units():
    np.savez("data.npz", x=np.uint8(X), y=Y)
    for split in (load_dataset("data.npz"), sj.data.ArraySplit(np.uint8(X), Y)):
        assert (split.inputs(slice(None)).tolist(), split.input_range) == (X.tolist(), None)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_rotation_is_obeyed_except_for_imagenet(tmp_path, name, monkeypatch):
    upright = np.repeat(np.uint8([0, 255]), 8)[:, None].repeat(8, 1)  # 16 high, dark above
    exif = Image.Exif()
    exif[0x0112] = 6
    put(tmp_path, f"val/0/{name}", pixels=np.rot90(upright), exif=exif)
    np.testing.assert_allclose(
        load_dataset(tmp_path).inputs([0])[0, ..., 0], upright / 255, atol=0.02
    )
    monkeypatch.setenv("IMAGENET_DIR", str(tmp_path))
    sideways = load_dataset("imagenet").inputs([0])[0, ..., 0]
    assert sideways[0, -1] - sideways[0, 0] > 0.9


def test_more_names_are_read_and_the_rest_counted(tmp_path):
    put(tmp_path, "a/one.jfif", "a/__two.png", "__background__/three.png", "__MACOSX/a/four.png")
    for name in ("a/scan.dcm", "a/notes.txt", "a/Thumbs.db"):
        (tmp_path / name).write_text("")
    with pytest.warns(sj.SmoothjaxWarning, match="Skipped 2 files.*notes.txt"):
        split = load_dataset(tmp_path)
    assert (split.classes, split.labels.tolist()) == (("__background__", "a"), [0, 1, 1])


def test_folders_numbered_from_one_are_ambiguous_without_class_names(tmp_path, monkeypatch):
    put(tmp_path / "data", *(f"{number}/a.png" for number in range(1, 11)))
    with pytest.raises(ValueError, match=r"ambiguous: as text it is 1, 10, 2.*classes.txt"):
        load_dataset("data", "test", Expected(num_classes=10))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "nameless.py").write_text(
        "def make(): return (lambda _, x: x.reshape(len(x), -1)[:, :10]), None"
    )
    assert "ambiguous" in refused("certify", "data", "nameless:make", 0.25, "log")
    (tmp_path / "data/classes.txt").write_text("\n".join(map(str, range(1, 11))))
    assert load_dataset("data", "test", Expected(num_classes=10)).labels[:3].tolist() == [0, 9, 1]


@pytest.mark.parametrize("source", ["data.npz", "data"])
def test_the_models_stored_range_applies(source, tmp_path):
    pixels = np.uint8(100 + 100 * Y)[:, None, None].repeat(4, 1).repeat(4, 2)
    np.savez("data.npz", x=pixels, y=Y)
    for index, image in enumerate(pixels):
        put(tmp_path, f"data/{Y[index]}/{index}.png", pixels=image)
    assert (
        load_dataset(source, "test", Expected(value_range=(0, 200))).inputs(slice(None)).max() == 1
    )
    ok("train", source, "mlp", "m", "--sigma", 0.1, "--range", "0,200", "--hidden", 8)
    ok("certify", source, "m", 0.1, "log", "--N", 20, "--range", "0,200")
    ok("certify", source, "m", 0.1, "log", "--N", 20)  # Other data could not resume it.


def test_one_stray_label_is_refused_at_once():
    np.savez("data.npz", x=X, y=np.where(np.arange(8) == 5, 999_999, Y))
    assert "Label 999999 (input 5)" in refused("train", "data.npz", "mlp", "m", "--sigma", 0.1)
    np.savez("data.npz", x=X, y=np.where(np.arange(8) == 5, 999, Y))
    assert (
        "stray label" in ok("train", "data.npz", "mlp", "m", "--sigma", 0.1, "--epochs", 1).stderr
    )
