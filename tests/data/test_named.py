"""Named data sets, on files and a loopback server that the tests make."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

from smoothjax.data import DataUnavailableError, cifar, load_dataset, mnist

IMAGES = np.arange(3 * 28 * 28).astype(np.uint8).reshape(3, 28, 28)


def idx(array):
    return b"\0\0\x08" + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMOOTHJAX_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("IMAGENET_DIR", raising=False)
    return tmp_path / "data"


@pytest.fixture
def served(tmp_path, home, monkeypatch):
    """The folder of a server that stands in for MNIST's."""
    folder, contents = tmp_path / "server", [idx(IMAGES), idx(np.uint8([7, 2, 1]))] * 2
    folder.mkdir()
    packed = [gzip.compress(content) for content in contents]
    for name, content in zip(mnist._FILES, packed, strict=True):
        (folder / f"{name}.gz").write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sums = [tuple(hashlib.sha256(c).hexdigest() for c in each) for each in (packed, contents)]
        source = mnist.Source(f"http://127.0.0.1:{server.server_port}", *sums, tuple("0123456789"))
        monkeypatch.setitem(mnist.SOURCES, "mnist", source)
        monkeypatch.delenv("SMOOTHJAX_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_download_is_checked_and_kept(served, home):
    split = load_dataset("mnist")
    assert split.labels.tolist() == [7, 2, 1]
    np.testing.assert_allclose(split.inputs([1])[0, ..., 0], IMAGES[1] / 255, rtol=1e-6)
    file = home / "mnist/t10k-images-idx3-ubyte.gz"
    file.write_bytes(gzip.compress(idx(IMAGES), 1, mtime=5))  # Repackaged, as Debian does.
    assert len(load_dataset("mnist")) == 3
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(ValueError, match="t10k-images.*truncated"):
        load_dataset("mnist")
    file.write_bytes(gzip.compress(b"\0\0\x08\x03" + struct.pack(">3I", 2**31, 28, 28)))
    with pytest.raises(ValueError, match="past the limit"):
        load_dataset("mnist")


@pytest.mark.parametrize("where", ["data/MNIST/raw", "work/data/MNIST/raw", "keras/datasets"])
def test_mnist_is_found_where_torchvision_and_keras_leave_it(where, served, tmp_path, monkeypatch):
    monkeypatch.setenv("SMOOTHJAX_OFFLINE", "1")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    (folder := tmp_path / where).mkdir(parents=True)
    (work := tmp_path / "work").mkdir(exist_ok=True)
    monkeypatch.chdir(work)
    (work / "t10k-images-idx3-ubyte").write_bytes(idx(IMAGES[::-1]))  # Another set, passed over.
    if "keras" in where:
        labels = np.uint8([7, 2, 1])
        np.savez(folder / "mnist.npz", x_train=IMAGES, y_train=labels, x_test=IMAGES, y_test=labels)
    else:
        for file in served.iterdir():
            (folder / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
        assert load_dataset(folder.parent).labels.tolist() == [7, 2, 1]
    np.testing.assert_array_equal(load_dataset("mnist").x[..., 0], IMAGES)


def test_a_download_that_fails_once_is_tried_again(served, monkeypatch):
    serve, requests = http.server.SimpleHTTPRequestHandler.do_GET, []

    def flaky(handler):
        requests.append(handler.path)
        return handler.send_error(503) if len(requests) == 1 else serve(handler)

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", flaky)
    assert load_dataset("mnist").labels.tolist() == [7, 2, 1]
    assert requests[0] == requests[1]


def test_a_truncated_download_leaves_no_file(served, home):
    file = served / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(DataUnavailableError, match="truncated"):
        load_dataset("mnist")
    assert list((home / "mnist").iterdir()) == []


def test_without_a_network_the_error_says_which_files_go_where(home):
    with pytest.raises(DataUnavailableError) as error:
        load_dataset("mnist")
    assert all(part in str(error.value) for part in (str(home / "mnist"), *mnist._FILES))
    with pytest.raises(DataUnavailableError, match="IMAGENET_DIR"):
        load_dataset("imagenet")
    with pytest.raises(ValueError, match="fashion_mnist, cifar10"):
        load_dataset("minst")


def test_the_cifar_archive_is_read_without_writing_its_members(home, monkeypatch):
    monkeypatch.setattr(cifar, "RECORDS", 2)
    record = bytes([4]) + bytes([255] * 1024 + [0] * 2048)
    (home / "cifar10").mkdir(parents=True)
    with tarfile.open(path := home / "cifar10" / cifar.ARCHIVE.name, "w:gz") as archive:
        for name in ("../escaped", "cifar-10-batches-bin/test_batch.bin"):
            member = tarfile.TarInfo(name)
            member.size = 2 * len(record)
            archive.addfile(member, io.BytesIO(2 * record))
    split = load_dataset("cifar10")
    assert split.labels.tolist() == [4, 4]
    assert split.inputs([0])[0, 5, 9].tolist() == [1, 0, 0]
    assert [file for file in home.rglob("*") if file.is_file()] == [path]
    with pytest.raises(ValueError, match="data_batch_1.bin is missing"):
        load_dataset("cifar10", "train")


@pytest.mark.parametrize(
    ("name", "sizes", "first"),
    [("mnist", [60_000, 10_000], [7, 2, 1]), ("cifar10", [50_000, 10_000], [3, 8, 8])],
)
def test_real_data_is_whole_and_in_the_original_order(name, sizes, first, real_data):
    real_data(name)
    splits = [load_dataset(name, split) for split in ("train", "test")]
    assert ([len(split) for split in splits], splits[1].labels[:3].tolist()) == (sizes, first)


def test_debians_fashion_mnist_is_found(home):
    if not mnist.SOURCES["fashion_mnist"].system_folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    assert load_dataset("fmnist").labels[:3].tolist() == [9, 2, 1]


def test_tfds_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    class GreySquares(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(4, 4, 1)),
                "label": tfds.features.ClassLabel(names=["dark", "mid", "light"]),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(6), "test": self._generate_examples(3)}

        def _generate_examples(self, count):
            for index in range(count):
                Image.new("L", (4, 4), 100 * (index % 3)).save(file := io.BytesIO(), "PNG")
                yield index, {"image": io.BytesIO(file.getvalue()), "label": index % 3}

    with pytest.raises(DataUnavailableError, match="SMOOTHJAX_OFFLINE"):
        load_dataset("tfds:grey_squares", "train")
    with monkeypatch.context() as patch:
        patch.delenv("SMOOTHJAX_OFFLINE")  # This builder makes its examples, and downloads nothing.
        split = load_dataset("tfds:grey_squares", "train")
    assert (len(split), split.input_shape, split.classes) == (
        6,
        (4, 4, 1),
        ("dark", "mid", "light"),
    )
    np.testing.assert_allclose(
        255 * split.inputs(slice(None))[:, 0, 0, 0], 100 * split.labels, atol=1e-3
    )
    assert len(load_dataset("tfds:grey_squares")) == 3

    # The same set as TensorFlow would have left it.
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    for file in tmp_path.rglob("*.array_record-*"):
        records = ArrayRecordDataSource([file])
        framed = (
            struct.pack("<Q4x", len(record := records[i])) + record + bytes(4)
            for i in range(len(records))
        )
        file.with_name(file.name.replace("array_record", "tfrecord")).write_bytes(b"".join(framed))
    pixels = split.inputs(slice(None))
    for file in list(tmp_path.rglob("*.array_record-*")):
        file.unlink()
    info = next(tmp_path.rglob("dataset_info.json"))
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    np.testing.assert_array_equal(
        load_dataset("tfds:grey_squares", "train").inputs(slice(None)), pixels
    )
    file = next(tmp_path.rglob("*train.tfrecord-*"))
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(ValueError, match="truncated"):
        load_dataset("tfds:grey_squares", "train")
