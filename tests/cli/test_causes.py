"""Users' folders, names and machines: the right result, or a message with the right cause."""

import resource
import signal
import threading
import time

import numpy as np
import pytest
from PIL import Image
from support import KEY, ROOT, cli, finish, linear, ok, refused, start

import smoothjax as sj
from smoothjax.results import read_log

pytestmark = pytest.mark.quick_compile


def fill(*folders):
    for folder in folders:
        folder.mkdir(parents=True)
        for i in range(2):
            Image.new("L", (4, 4), i).save(folder / f"{i}.png")


def test_folders_take_their_labels_from_any_models_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ten_outputs.py").write_text(
        "def make():\n    return lambda _, x: x.reshape(len(x), -1)[:, :10]\n"
    )
    fill(*(tmp_path / name for name in ("numbers/2", "numbers/7", "words/cat", "words/dog")))
    ok("predict", "numbers", "ten_outputs:make", 0.1, "log", "--N", 20)
    assert read_log("log")["label"].tolist() == [2, 2, 7, 7]
    assert "model has 10 classes" in refused("predict", "words", "ten_outputs:make", 0.1, "other")


@pytest.mark.parametrize(
    ("link", "target"), [("a/l", "."), ("a/l", ".."), ("a/l", "../b"), ("l", ".")]
)
def test_a_link_brings_no_image_twice(link, target, tmp_path):
    fill(tmp_path / "a", tmp_path / "b")
    (tmp_path / link).symlink_to(target)
    assert sj.data.load_dataset(tmp_path).labels.tolist() == [0, 0, 1, 1]


def test_a_split_without_class_folders(tmp_path):
    fill(tmp_path / "train/a", tmp_path / "train/b", tmp_path / "val")
    with pytest.raises(ValueError, match="val has no class folders"):
        sj.data.load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.ones((2, 5), np.int32), "token numbers"),
        (np.ones((2, 4, 4, 3), np.int32), "Scale it first"),
        ({"image": np.ones((2, 2))}, "dict of several inputs"),
        ((np.ones((2, 2)), np.ones((2, 3))), "tuple of several inputs"),
        ((np.ones((2, 2)), np.ones((2, 2))), "tuple of several inputs"),
        ([np.ones(2), np.ones(3)], "differ in shape"),
    ],
    ids=range(6),
)
def test_inputs_that_are_no_array_of_floats(x, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        sj.certify(KEY, linear, np.eye(2), x, 0.25, 0)
    with pytest.raises((TypeError, ValueError), match=cause):
        sj.data.ArraySplit(x, [0, 1])


def test_control_characters_in_names_do_not_reach_the_terminal(saved_model, digits, tmp_path):
    name = tmp_path / "a\x1b]0;title\x07\r.npz"
    outputs = [refused("certify", name, saved_model, 0.25, tmp_path / "log")]
    np.savez(name, x=digits[1].x, y=digits[1].labels)
    outputs.append(ok("certify", name, saved_model, 0.25, tmp_path / "log", "--N", 20).output)
    for text in outputs:
        assert "title" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.slow
def test_a_limit_on_file_sizes_is_not_blamed_on_the_users_files(saved_model, tmp_path):
    def limited(*arguments):
        limit = resource.RLIMIT_FSIZE, (2000, 2000)
        program = f"import resource, smoothjax.cli as c; resource.setrlimit{limit}; c.main()"
        # Without -B, Python would leave bytecode that is cut off at the limit.
        return finish(start("-B", "-c", program, *arguments), code=3)

    message = limited("certify", "digits", saved_model, 0.25, tmp_path / "log")
    assert "File too large" in message
    assert "corrupt" not in message
    log = ROOT / "tests/fixtures/format1/log.tsv"
    assert "File too large" in limited("report", log, "--plot", tmp_path / "a.pdf")


@pytest.mark.skipif(threading.current_thread() is not threading.main_thread(), reason="signals")
def test_any_command_says_that_it_was_stopped(saved_model, monkeypatch):
    def work(*_, **__):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)
        time.sleep(5)

    monkeypatch.setattr(sj.bounds, "held_out_bound", work)
    result = cli("bound", saved_model, "--method", "held-out")
    assert (result.exit_code, result.stderr) == (143, "Stopped by SIGTERM.\n")
