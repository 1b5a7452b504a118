import contextlib
import errno
import json
import shutil

import jax
import numpy as np
import pytest
from support import KEY, ROOT, assert_trees_equal, random_variables

import smoothjax as sj
from smoothjax import _files, _signals
from smoothjax.models import MLP, CifarResNet
from smoothjax.training import Recipe

pytestmark = pytest.mark.quick_compile


def test_a_relative_path_round_trips_everything(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = CifarResNet(8, 4, "bfloat16", mean=(0.1, 0.2, 0.3), std=0.5)
    params = random_variables(model, (8, 8, 3))
    sj.save_model("out/model", model, params, input_shape=(8, 8, 3), sigma=0.5, weight_sigma="2%")
    opened, weights, info = sj.load_model("out/model")
    assert opened == model
    assert_trees_equal(weights, params)
    assert (info["sigma"], info["weight_sigma"], info["input_shape"]) == (0.5, "2%", [8, 8, 3])
    with pytest.raises(FileExistsError):
        sj.save_model("out/model", model, params, input_shape=(8, 8, 3))


def test_format_1_opens_whole():
    model, params, info = sj.load_model(ROOT / "tests/fixtures/format1/model")
    assert (info["format_version"], info["sigma"], info["weight_sigma"]) == (1, 0.25, "5%")
    assert model == MLP((8,), 10, mean=model.mean, std=model.std)
    test = sj.data.load_dataset("digits")
    assert np.mean(model.apply(params, test.x).argmax(-1) == test.labels) > 0.85


@pytest.fixture
def copy(saved_model, tmp_path):
    return shutil.copytree(saved_model, tmp_path / "model")


def test_damage_to_any_file_is_noticed(copy):
    files = [path for path in copy.rglob("*") if path.is_file() and path.name != ".lock"]
    assert len(files) > 3
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2] + b"?")
        with pytest.raises(ValueError, match="corrupt"):
            sj.load_model(copy)
        file.write_bytes(content)


def test_newer_formats_foreign_folders_and_huge_arrays_are_refused(copy, monkeypatch):
    manifest = copy / "model.json"
    info = json.loads(manifest.read_text())
    for change, message in (
        ({"format_version": 2}, "version 2, newer"),
        ({"arrays": info["arrays"] | {"folder": "../other"}}, "not one of its folders"),
        ({"arrays": info["arrays"] | {"files": {"_METADATA": "0"}}}, "checksum"),
    ):
        manifest.write_text(json.dumps(info | change))
        with pytest.raises(ValueError, match=message):
            sj.load_model(copy)
    manifest.write_text(json.dumps(info))
    monkeypatch.setenv("SMOOTHJAX_MAX_BYTES", "100")
    with pytest.raises(ValueError, match="past the limit"):
        sj.load_model(copy)


def test_a_failed_save_leaves_the_old_model(copy, trained, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_files.os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        sj.save_model(copy, MLP(), random_variables(MLP(), (4,)), input_shape=(4,), overwrite=True)
    assert_trees_equal(sj.load_model(copy)[1], trained[1])
    assert len(list(copy.glob("arrays-*"))) == 1


@pytest.mark.parametrize("bad", [{"classes": "ab"}, {"input_range": (0, 1, 2)}, {"sigma": -1}])
def test_a_model_that_would_not_open_again_replaces_nothing(bad, copy, trained):
    params = random_variables(MLP(), (4,))
    with pytest.raises(ValueError, match=next(iter(bad))):
        sj.save_model(copy, MLP(), params, input_shape=(4,), overwrite=True, **bad)
    assert_trees_equal(sj.load_model(copy)[1], trained[1])


def test_options_that_cannot_be_saved_are_refused_before_training(digits, tmp_path):
    options = {"epsilon": 0.1, "clip": {0, 1}}
    recipe = Recipe(0.1, objective="adversarial", objective_options=options)
    with pytest.raises(ValueError, match=r"objective_options\['clip'\] is not plain JSON"):
        sj.train(KEY, MLP(), digits[0], recipe, out=tmp_path, callback=pytest.fail)


def test_another_run_in_the_same_folder_is_refused(digits, copy):
    model = MLP(hidden=(32, 16), mean=0.3, std=0.4)
    recipe = Recipe(0.25, "5%", epochs=30, batch_size=64, learning_rate=0.03)
    with _files.sole_writer(copy / ".lock", copy):  # A finished run needs no lock.
        assert len(sj.train(KEY, model, digits[0], recipe, out=copy).history) == 30
        with pytest.raises(ValueError, match="Another process"):
            sj.train(KEY, model, digits[0], recipe, out=copy, overwrite=True)
    with pytest.raises(ValueError, match="sigma was 0.25, now 0.5"):
        sj.train(KEY, model, digits[0], recipe.replace(sigma=0.5), out=copy)
    with pytest.raises(ValueError, match="data was"):
        sj.train(KEY, model, digits[1], recipe, out=copy)


@pytest.mark.parametrize("name", ["run[1]", "[a-z]/*?/back\\slash #é%20"])
def test_any_path_works_and_is_not_recorded(name, trained, tmp_path):
    sj.save_model(tmp_path / name, *trained, input_shape=(8, 8, 1))
    assert_trees_equal(sj.load_model(tmp_path / name)[1], trained[1])
    assert not any(b"/tmp" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_training_deletes_only_what_it_wrote(digits, tmp_path):
    own = [tmp_path / "resume/notes.txt", tmp_path / "arrays-0123456789ab.backup/a"]
    for file in own:
        file.parent.mkdir()
        file.write_text("mine")
    with pytest.raises(FileNotFoundError, match="not a saved model"):
        sj.load_model(tmp_path)
    sj.train(KEY, MLP((8,)), digits[0], Recipe(0.25, epochs=1), out=tmp_path, checkpoint_seconds=0)
    assert [file.read_text() for file in own] == ["mine"] * 2
    assert list(own[0].parent.iterdir()) == [own[0]]


@pytest.mark.parametrize("kind", ["train", "certify", "posterior"])
@pytest.mark.slow
def test_the_advice_after_stopping_an_overwriting_run_resumes_it(
    kind, digits, trained, tmp_path, monkeypatch
):
    def run(seed, out, **options):
        key, recipe = jax.random.key(seed), Recipe(0.25, "5%", epochs=3)
        if kind == "certify":
            log = sj.certify_dataset(
                key, *trained, digits[1], out, sigma=0.25, weight_sigma=0, n=600, **options
            )
            return log["count"]
        train = sj.train if kind == "train" else sj.training.train_posterior
        return train(key, MLP((8,)), digits[0], recipe, out=out, **options).params

    run(0, tmp_path / "out")
    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt, match="without --overwrite"),
    ):
        patch.setattr(_signals, "deferred", lambda *_: contextlib.nullcontext(lambda: 15))
        run(1, tmp_path / "out", overwrite=True)
    assert_trees_equal(run(1, tmp_path / "out"), run(1, tmp_path / "unbroken"))
