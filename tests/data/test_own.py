"""Users' .npz files and class folders."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from smoothjax.data import Expected, load_dataset
from smoothjax.data.splits import prefetch

pytestmark = pytest.mark.quick_compile

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 5, 3), np.uint8)
LABELS = np.array([0, 2, 1, 2])


@pytest.fixture
def npz(tmp_path):
    def load(expected=None, split="test", **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return load_dataset(tmp_path / "data.npz", split, expected)

    return load


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": PIXELS, "y": LABELS},
        {"X": PIXELS / 255, "Y": LABELS.astype(float)},
        {"images": PIXELS.transpose(0, 3, 1, 2), "labels": np.eye(3)[LABELS]},
        {"x_test": PIXELS, "y_test": LABELS[:, None], "x_train": PIXELS[:1], "y_train": [0]},
        {"test_images": np.asfortranarray(PIXELS), "test_labels": LABELS.astype(">u2")},
    ],
)
def test_the_usual_layouts_give_the_same_data(npz, arrays):
    split = npz(**arrays)
    np.testing.assert_allclose(split.inputs(slice(None)), PIXELS / 255, rtol=1e-6)
    assert (split.labels.tolist(), split.input_range) == (LABELS.tolist(), (0, 1))


def test_grey_flat_tabular_and_16_bit_arrays(npz):
    grey = PIXELS[..., 0]
    assert npz(x=grey, y=LABELS).input_shape == (6, 5, 1)
    assert npz(Expected((6, 5, 1)), x=grey.reshape(4, -1), y=LABELS).input_shape == (6, 5, 1)
    table = npz(x=[[1000, 2]] * 4, y=LABELS)
    assert (table.inputs([0]).tolist(), table.input_range) == ([[1000, 2]], None)
    deep = grey.astype(np.uint16) * 257
    for expected in (Expected(value_range=(0, 65535)), Expected(training_range=(0, 65535))):
        np.testing.assert_allclose(npz(expected, x=deep, y=LABELS).x[..., 0], grey / 255, rtol=1e-6)
    with pytest.raises(ValueError, match="outside the stated range"):
        npz(Expected(value_range=(0, 4095)), x=deep, y=LABELS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": PIXELS, "b": LABELS}, "keys a, b"),
        ({"x_train": PIXELS, "y_train": LABELS}, "no test data"),
        ({"x": PIXELS.astype(np.uint16), "y": LABELS}, "--range"),
        ({"x": PIXELS, "y": LABELS[:3]}, "4 inputs but 3 labels"),
        ({"x": PIXELS, "y": LABELS - 1}, "Label -1"),
        ({"x": PIXELS, "y": LABELS / 4}, "whole class number"),
        ({"x": PIXELS, "y": np.ones((4, 3))}, "not one-hot"),
        ({"x": PIXELS * np.nan, "y": LABELS}, "NaN"),
        ({"x": np.array([{}] * 4), "y": LABELS}, "never loaded"),
    ],
)
def test_unusable_arrays_are_named(npz, arrays, message):
    with pytest.raises(ValueError, match=message):
        npz(**arrays)


@pytest.mark.parametrize(("rows", "message"), [(2**40, "past the limit"), (2**20, "truncated")])
def test_a_declared_size_is_checked_before_allocating(tmp_path, rows, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows, 9)}
    )
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path / "data.npz")


def put(path, mode="RGB", size=(4, 4), colour="white"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path)


def test_folders_take_mixed_modes_and_skip_strays(tmp_path):
    put(tmp_path / "cat/a.PNG", "L")
    put(tmp_path / "cat/more/b.png", "RGBA")
    put(tmp_path / "dog/c.JPG")
    put(tmp_path / ".ipynb_checkpoints/d.png")
    for stray in ("README.txt", "dog/Thumbs.db", "dog/._c.JPG"):
        (tmp_path / stray).write_text("not an image")
    split = load_dataset(tmp_path)
    assert (split.classes, split.labels.tolist()) == (("cat", "dog"), [0, 0, 1])
    np.testing.assert_array_equal(split.inputs(slice(None)), np.ones((3, 4, 4, 3)))


def test_a_folder_with_some_classes_gets_the_right_labels_or_an_error(tmp_path):
    put(tmp_path / "val/dog/a.png")
    assert load_dataset(tmp_path, "test", Expected(None, 3, ("ant", "cat", "dog"))).labels[0] == 2
    for expected in (Expected(None, 3), Expected(None, 1, ("cat",))):
        with pytest.raises(ValueError, match="classes.txt"):
            load_dataset(tmp_path, "test", expected)
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\nfox\r\n")
    assert load_dataset(tmp_path, "test", Expected(None, 3)).labels[0] == 1
    with pytest.raises(ValueError, match="no train folder"):
        load_dataset(tmp_path, "train")


def test_numbered_folders_are_their_own_labels(tmp_path):
    for name in ("2", "10"):
        put(tmp_path / name / "a.png")
    assert load_dataset(tmp_path, "test", Expected(None, 12)).labels.tolist() == [10, 2]
    with pytest.raises(ValueError, match="classes.txt"):
        load_dataset(tmp_path, "test", Expected(None, 10, tuple("0123456789")))


def test_sizes_depths_and_damage_are_named(tmp_path):
    put(tmp_path / "a/deep.png", "I;16", colour=13107)
    with pytest.raises(ValueError, match="deep.png.*--range"):
        load_dataset(tmp_path).inputs([0])
    assert load_dataset(tmp_path, "test", Expected(value_range=(0, 65535))).inputs(
        [0]
    ) == pytest.approx(0.2)
    put(file := tmp_path / "a/wide.png", size=(9, 4))
    with pytest.raises(ValueError, match="wide.png has size 9x4, but 4x4"):
        load_dataset(tmp_path).inputs([1])
    content = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + content[24:29]
    for damaged, message in (
        (content[:20], "wide.png is truncated"),
        (content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], "limit"),
    ):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            load_dataset(tmp_path).inputs([1])


def test_resizing_is_central_for_evaluation_and_random_by_seed(tmp_path):
    (tmp_path / "a").mkdir()
    ramp = np.tile(np.arange(256, dtype=np.uint8), (128, 1))
    Image.fromarray(ramp).save(tmp_path / "a/ramp.png")
    split = load_dataset(tmp_path, "train", Expected(image_size=56))
    np.testing.assert_allclose(255 * split.inputs([0])[0, 0, [0, -1], 0], [72.5, 182.5], atol=1)
    first, again, other = (split.inputs([0], seed) for seed in ((1,), (1,), (2,)))
    assert (first == again).all()
    assert (first != other).any()


def test_prefetching_reads_only_a_little_ahead():
    asked = []
    for item in prefetch(lambda n: asked.append(n) or n, range(100)):
        assert len(asked) <= item + 3
    assert asked == list(range(100))
