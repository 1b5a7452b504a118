"""CIFAR and SVHN, on small files in their real formats."""

import io
import os
import pickle
import tarfile

import numpy as np
import pytest
from scipy.io import savemat

from smoothjax.data import DataUnavailableError, load_dataset

IMAGES = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
ROWS = IMAGES.transpose(0, 3, 1, 2).reshape(3, -1)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMOOTHJAX_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def from_python_2(labels):
    """The opcodes of the official files: byte strings, and NumPy's old module name."""
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + ROWS.size.to_bytes(4, "little")
        + ROWS.tobytes()
        + b"tbU\x06labels]("
        + b"".join(b"K" + bytes([label]) for label in labels)
        + b"eu."
    )


def assert_read(source, labels, split="test"):
    data = load_dataset(source, split)
    np.testing.assert_array_equal(data.x[:3], IMAGES)
    assert data.labels.tolist() == labels


@pytest.mark.parametrize("where", ["", "cifar10", "keras/datasets/cifar-10-batches-py-target"])
def test_cifar_10s_python_batches(where, tmp_path):
    folder = tmp_path / where / "cifar-10-batches-py"
    put(folder / "test_batch", from_python_2([3, 8, 9]))
    for i in range(1, 6):
        put(folder / f"data_batch_{i}", from_python_2([i] * 3))
    assert_read("cifar10", [3, 8, 9])
    assert_read(folder, np.repeat(range(1, 6), 3).tolist(), "train")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_100_in_an_archive_of_pickles(protocol, tmp_path):
    batch = {b"data": ROWS, b"fine_labels": [99, 0, 42], b"coarse_labels": [1, 2, 3]}
    with tarfile.open(tmp_path / "cifar-100-python.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("cifar-100-python/test")
        member.size = len(content := pickle.dumps(batch, protocol))
        archive.addfile(member, io.BytesIO(content))
    assert_read("cifar100", [99, 0, 42])
    assert load_dataset("cifar100").num_classes == 100


def test_cifar_100s_binary_files(tmp_path):
    records = np.concatenate([np.uint8([[1, 99], [2, 0], [3, 42]]), ROWS], 1).tobytes()
    path = put(tmp_path / "cifar100/cifar-100-binary/test.bin", records)
    assert_read("cifar100", [99, 0, 42])
    put(path, records[:-1])
    with pytest.raises(ValueError, match="test.bin is truncated"):
        load_dataset("cifar100")


def test_a_pickle_that_names_code_is_refused_and_nothing_runs(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    put(tmp_path / "cifar-10-batches-py/test_batch", pickle.dumps({"data": Call()}))
    with pytest.raises(ValueError, match="mkdir.*only plain containers"):
        load_dataset("cifar10")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (from_python_2([1, 2, 3])[:-50], "truncated"),
        (from_python_2([1, 2]), "with their labels"),
        (from_python_2([1, 2, 10]), "label 10"),
        (pickle.dumps({"data": np.array([None]), "labels": [1]}), "plain numbers"),
        (pickle.dumps([1]), "corrupt"),
    ],
    ids=range(5),
)
def test_a_bad_batch_is_named(content, message, tmp_path):
    put(tmp_path / "cifar-10-batches-py/test_batch", content)
    with pytest.raises(ValueError, match=f"test_batch.*{message}"):
        load_dataset("cifar10")


def test_svhn(tmp_path, monkeypatch):
    with pytest.raises(DataUnavailableError, match="train_32x32.mat"):
        load_dataset("svhn")
    path = tmp_path / "test_32x32.mat"
    savemat(
        path,
        {"X": IMAGES.transpose(1, 2, 3, 0), "y": np.uint8([[10], [1], [9]])},
        do_compression=True,
    )
    assert_read("svhn", [0, 1, 9])
    assert_read(tmp_path, [0, 1, 9])
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="past the limit"):
        patch.setenv("SMOOTHJAX_MAX_BYTES", "5000")
        load_dataset("svhn")
    put(path, path.read_bytes()[:4000])
    with pytest.raises(ValueError, match="truncated"):
        load_dataset("svhn")
