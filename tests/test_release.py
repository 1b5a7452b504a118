"""What releases 0.1 (commit 62df8ca) and 0.2 (d1a1835) offered and stored keeps working."""

import functools
import inspect
import json
import runpy
import shutil

import jax
import numpy as np
import pytest
import typer
from support import KEY, ROOT, rows_without_time

import smoothjax as sj
import smoothjax.results.plots
from smoothjax.cli import app
from smoothjax.results import read_log

pytestmark = pytest.mark.quick_compile

RELEASE = ROOT / "tests/fixtures/release-0.1"
OWN = runpy.run_path(str(RELEASE / "own_models.py"))
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
RECIPE = sj.training.Recipe(0.25, "5%", epochs=3, batch_size=64, learning_rate=0.05)
SECOND = ROOT / "tests/fixtures/release-0.2"
SECOND_LOGS, SECOND_RUNS = json.loads((SECOND / "cases.json").read_text()).values()
# None picks each framework's own axis, which is -1 wherever -1 was right.
CORRECTED = {"POSITIONAL_OR_KEYWORD output_axis=-1": "POSITIONAL_OR_KEYWORD output_axis=None"}


# These defaults now depend on the task, or on --init, or are secret.
CHOSEN_LATER = {
    "certify": ("--seed", "--N", "--n", "--N0", "--n0"),
    "predict": ("--seed", "--N", "--n"),
    "bound": ("--seed",),
    "train": ("--recipe",),
}


def described(parameter):
    text, default = f"{parameter.kind.name} {parameter.name}", parameter.default
    if default is parameter.empty:
        return text
    return text + (
        f"={default!r}" if type(default) in (int, float, str, tuple, type(None)) else "=?"
    )


def test_every_public_name_takes_its_released_arguments():
    for name, released in json.loads((RELEASE / "names.json").read_text()).items():
        value = functools.reduce(getattr, name.split("."), sj)
        if released is None:
            continue
        now = [described(p) for p in inspect.signature(value).parameters.values()]
        released = [CORRECTED.get(parameter, parameter) for parameter in released]
        optional = {p.partition("=")[0]: p for p in now}  # A required one may gain a default.
        released = [optional.get(p, p) for p in released]
        positional = [p for p in released if p.startswith("POSITIONAL")]
        assert now[: len(positional)] == positional, name
        assert set(released) <= set(now), name
        assert all("=" in added for added in set(now) - set(released)), name
        if inspect.isclass(value) and issubclass(value, tuple):  # Programs unpack these.
            assert now == released, name


def test_every_command_takes_its_released_flags():
    commands = typer.main.get_command(app).commands
    for name, released in json.loads((RELEASE / "flags.json").read_text()).items():
        now = {flag: p for p in commands[name].params for flag in p.opts}
        for flags, kind, default in released:
            for flag in flags.split("|"):
                expected = kind, "None" if flag in CHOSEN_LATER.get(name, ()) else default
                assert (now[flag].param_type_name, repr(now[flag].default)) == expected
        arguments = [flag for flag, p in now.items() if p.param_type_name == "argument"]
        assert arguments == [flags for flags, kind, _ in released if kind == "argument"]


def test_a_resnet_gives_its_logits(digits):
    model, params, _ = sj.load_model(RELEASE / "resnet")
    logits = jax.jit(model.apply)(params, digits[1].x[:8])
    np.testing.assert_allclose(logits, EXPECTED["resnet_logits"], atol=1e-4)


def test_a_posterior_gives_its_divergence(digits):
    (bound,) = sj.training.load_posterior(RELEASE / "posterior", digits[0]).bound(KEY, [0.1], n=64)
    assert bound.terms["kl"] == pytest.approx(EXPECTED["posterior_kl"], rel=1e-5)


def test_a_model_saved_under_brackets_opens(digits):
    model, params, info = sj.load_model(RELEASE / "run[1]")
    assert info["history"] == EXPECTED["mlp_history"]
    assert np.mean(model.apply(params, digits[1].x).argmax(-1) == digits[1].labels) > 0.5


@pytest.mark.parametrize("name", ["mlp", "own"])
def test_an_unfinished_run_ends_as_it_would_have(name, digits, tmp_path):
    folder = shutil.copytree(RELEASE / f"unfinished-{name}", tmp_path / "run")
    model = sj.models.MLP((8,)) if name == "mlp" else OWN["Small"]()
    history, expected = sj.train(KEY, model, digits[0], RECIPE, out=folder)[1], EXPECTED
    assert history[0] == expected[f"{name}_history"][0]  # Read, and not computed again.
    assert history[-1] == pytest.approx(expected[f"{name}_history"][-1], abs=3e-3)
    assert sj.load_model(folder, model)[2]["history"] == history


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_run_whose_method_has_changed_is_refused_and_left_as_it_is(digits, tmp_path):
    folder = shutil.copytree(RELEASE / "unfinished-best", tmp_path / "run")
    before = files_in(folder)
    stored = json.loads((folder / "resume/state.json").read_text())["training"]["recipe"]
    best = sj.training.best_recipe("mnist", "mlp", 0.25).replace(epochs=3)
    for recipe, reason in (
        (sj.training.Recipe(**stored), "0.1 began.*SmoothAdv"),
        (best, "was 5%"),
    ):
        with pytest.raises(ValueError, match=reason):
            sj.train(KEY, sj.models.MLP((8,)), digits[0], recipe, out=folder)
    assert files_in(folder) == before


def resume(name, folder, model, params, data, release=RELEASE, **options):
    for file in release.glob(f"logs/{name}.tsv*"):
        shutil.copy(file, folder)
    assert read_log(folder / f"{name}.tsv").finished is False
    options = {"sigma": 0.25, "weight_sigma": "5%", "n": 600} | options
    return sj.certify_dataset(
        KEY, model, params, data, folder / f"{name}.tsv", indices=range(0, 360, 18), **options
    )


def resume_own(kind, folder, *arguments, release=RELEASE):
    """A user's model is known by its program's text, which each version of JAX writes anew.

    So the log of this version must finish. On any other, the newest log may also be refused.
    """
    names = sorted(path.stem for path in release.glob(f"logs/{kind}-jax*[0-9].tsv"))
    name = own if (own := f"{kind}-jax{jax.__version__}") in names else names[-1]
    try:
        log = resume(name, folder, *arguments, release=release)
    except ValueError as error:
        assert name != own, error
        assert "model_sha256" in str(error)
        assert (folder / f"{name}.tsv").read_bytes() == (release / f"logs/{name}.tsv").read_bytes()
    else:
        assert_ends_as_released(log, name, release)


def assert_ends_as_released(log, name, release=RELEASE):
    expected = read_log(release / f"logs/{name}.finished.tsv")
    begun = rows_without_time(release / f"logs/{name}.tsv")
    assert log.finished
    assert rows_without_time(log.name)[: len(begun)] == begun
    for column in set(expected.columns) - {"radius", "p_lower"}:
        # Normals differ in their last bits between JAX versions, which can move a vote.
        slack = 1 if "count" in column else 0
        if column == "norm":
            assert log.norm == expected.norm
            continue
        np.testing.assert_allclose(log[column], expected[column], atol=slack, err_msg=column)


@pytest.mark.parametrize("sampler", ["dense", "shared", "reference"])
@pytest.mark.parametrize("kind", ["certify", "certify_at", "predict"])
def test_an_unfinished_log_gets_the_released_votes(kind, sampler, digits, tmp_path):
    model, params, _ = sj.load_model(ROOT / "tests/fixtures/format1/model")
    options = {"certify_at": {"radius": 0.3}, "predict": {"predict": True}}.get(kind, {})
    log = resume(
        f"{kind}-{sampler}", tmp_path, model, params, digits[1], sampler=sampler, **options
    )
    assert_ends_as_released(log, f"{kind}-{sampler}")


@pytest.mark.slow
def test_an_unfinished_log_of_a_resnet(digits, tmp_path):
    log = resume("resnet", tmp_path, *sj.load_model(RELEASE / "resnet")[:2], digits[1], n=120)
    assert_ends_as_released(log, "resnet")


@pytest.mark.filterwarnings("ignore:Almost every input")
def test_an_unfinished_log_of_a_users_model(digits, tmp_path):
    resume_own("nnx", tmp_path, OWN["Normed"](), None, digits[1])


def test_a_first_release_log_of_a_model_that_closes_over_arrays_is_refused(digits, tmp_path):
    with pytest.raises(ValueError, match="cannot resume.*0.1 began it.*closes over"):
        resume("function-jax0.12.1", tmp_path, *OWN["function"](), digits[1])
    for file in RELEASE.glob("logs/function-jax0.12.1.tsv*"):
        assert (tmp_path / file.name).read_bytes() == file.read_bytes()


@pytest.mark.filterwarnings("ignore:The noise is uniform")
@pytest.mark.parametrize("name", SECOND_LOGS)
def test_an_unfinished_log_of_the_second_release(name, digits, tmp_path):
    model, params, _ = sj.load_model(ROOT / "tests/fixtures/format1/model")
    data = np.round(255 * digits[1].x) / 255, digits[1].labels
    log = resume(name, tmp_path, model, params, data, SECOND, **SECOND_LOGS[name])
    assert_ends_as_released(log, name, SECOND)


@pytest.mark.filterwarnings("ignore:Almost every input")
def test_an_unfinished_log_of_a_function_that_closes_over_arrays(digits, tmp_path):
    resume_own("function", tmp_path, *OWN["function"](), digits[1], release=SECOND)


@pytest.mark.filterwarnings("ignore:Almost every input")
def test_an_unfinished_log_of_a_pytorch_module_finishes_through_from_torch(digits, tmp_path):
    pytest.importorskip("torch")
    module = runpy.run_path(str(SECOND / "torch_model.py"))["module"]()
    (tmp_path / "native").mkdir()
    with pytest.raises(ValueError, match="cannot resume.*from_torch"):
        resume("torch-jax0.10.2", tmp_path / "native", module, None, digits[1], SECOND)
    resume_own("torch", tmp_path, *sj.from_torch(module, (8, 8, 1)), digits[1], release=SECOND)


@pytest.mark.parametrize("name", SECOND_RUNS)
def test_an_unfinished_run_of_the_second_release(name, digits, tmp_path):
    folder = shutil.copytree(SECOND / f"unfinished-{name}", tmp_path / "run")
    recipe = RECIPE.replace(**SECOND_RUNS[name])
    history = sj.train(KEY, sj.models.MLP((8,)), digits[0], recipe, out=folder).history
    expected = json.loads((SECOND / "histories.json").read_text())[name]
    assert history[0] == expected[0]
    assert history[-1]["loss"] == pytest.approx(expected[-1]["loss"], abs=1e-4)
