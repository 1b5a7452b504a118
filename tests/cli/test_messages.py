"""Bad input gets one message that names its cause, and an idle option gets a warning."""

import json
import os
import re
import shlex
import shutil
from xml.etree import ElementTree

import flax.linen as nn
import numpy as np
import pytest
import typer
from PIL import Image
from support import KEY, ROOT, cli, ok, random_variables, refused, rows_without_time

import smoothjax as sj
from smoothjax.cli import app

pytestmark = pytest.mark.quick_compile

FORMAT1, RELEASE = ROOT / "tests/fixtures/format1", ROOT / "tests/fixtures/release-0.1"
MODEL = FORMAT1 / "model"
TRAIN = "train digits mlp m --sigma 0.25"
HEADER = "idx\tlabel\tpredict\tradius\tcorrect\ttime\n"


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --hidden 0", "--hidden takes whole numbers of 1 or more"),
        (f"{TRAIN} --hidden 1.5", "--hidden takes whole numbers"),
        (f"{TRAIN} --hidden inf", "--hidden takes whole numbers"),
        (f"{TRAIN} --hidden 1000000,1000000", "parameters, past the limit of 1,000,000,000"),
        (f"{TRAIN} --option copies=1000000000", "copies must be at most 1,024"),
        (f"{TRAIN} --objective smoothadv --option steps=0", "steps must be at least 1"),
        (f"{TRAIN} --objective consistency --option lam=big", "lam must be one number"),
        (f"{TRAIN} --objective trades --option step_size=-1", "step_size must be positive"),
        (f"{TRAIN} --process-id 1", "need --coordinator"),
        ("train digits cifar_resnet9998 m --sigma 0.25", "depth must be at most 1,202"),
        (f"attack digits {MODEL} --epsilon 0.1 --step-size -1", "step_size must be positive"),
        (f"attack digits {MODEL} --epsilon 0.1 --step-size 0", "step_size must be positive"),
        (f"report {FORMAT1}/log.tsv --radii {','.join('1' * 1001)}", "at most 1,000"),
        ("certify digits pretrained:nope 0.25 log", "No pretrained model is called 'nope'"),
    ],
    ids=lambda value: value[-45:],
)
def test_refusals(line, message):
    assert message in refused(*shlex.split(line))


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        (f"predict digits {MODEL} 0.25 log --N 20 --image-size 16 --range 0,9", "image-size range"),
        (f"attack digits {MODEL} --epsilon 0.1 --method fgm --steps 5", "steps"),
        (f"{TRAIN} --epochs 1 --schedule cosine --gamma 0.5 --penalty cosine", "gamma penalty"),
        (f"report {FORMAT1}/log.tsv --json --format latex", "format"),
    ],
    ids=["predict", "attack", "train", "report"],
)
def test_an_option_that_has_no_effect_gets_a_warning(line, flags):
    assert (
        re.findall(r"warning: --(\S+) has no effect", ok(*shlex.split(line)).stderr)
        == flags.split()
    )


def test_advice_names_only_flags_that_its_command_has(tmp_path):

    (tmp_path / "big/0").mkdir(parents=True)
    Image.new("L", (9, 9)).save("big/0/a.png")
    np.savez("deep.npz", x=np.ones((9, 8, 8), np.uint16), y=np.arange(9))
    (tmp_path / "w.safetensors").write_bytes(b"")
    commands = typer.main.get_command(app).commands
    for line in (
        f"attack big {MODEL} --epsilon 0.1",
        f"bound {MODEL} big --method held-out",
        f"bound {MODEL} deep.npz --method held-out",
        f"bound {MODEL} digits --method pac-bayes",
        f"{TRAIN} --init w.safetensors",
        f"certify digits {MODEL} 0.25 shard --shard 0/2 --N 20 --weight-sigma 9",
        "report shard",
    ):
        name, *arguments = shlex.split(line)
        text = cli(name, *arguments).output
        assert "--" in text, line
        own = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--\w[\w-]*", re.sub("`smoothjax .*?`", "", text))) <= own, text


def test_the_bound_example_pays_for_its_recipe():
    assert "--tried 64" in ok("bound", "--help").stdout


def without_each_key(content):
    for key, value in content.items():
        yield {k: v for k, v in content.items() if k != key}
        yield content | {key: "wrong"}
        if isinstance(value, dict):
            yield from (content | {key: inner} for inner in without_each_key(value))


def test_a_settings_file_with_a_key_missing_or_wrong(tmp_path):
    shutil.copy(FORMAT1 / "log.tsv", tmp_path)
    whole, codes = json.loads((FORMAT1 / "log.tsv.settings.json").read_text()), set()
    for content in without_each_key(whole):
        (tmp_path / "log.tsv.settings.json").write_text(json.dumps(content))
        codes.add(cli("report", "log.tsv").exit_code)  # A traceback would be raised here.
    assert codes == {0, 2}
    del whole["settings"]["sigma"]
    (tmp_path / "log.tsv.settings.json").write_text(json.dumps(whole))
    assert "missing required field `sigma`" in refused("report", "log.tsv")


def test_a_checkpoint_with_a_key_missing(tmp_path):
    manifest = shutil.copytree(MODEL, tmp_path / "model") / "model.json"
    whole = json.loads(manifest.read_text())
    for key in ("sigma", "input_shape", "architecture", "arrays"):
        manifest.write_text(json.dumps({k: v for k, v in whole.items() if k != key}))
        assert f"missing required field `{key}`" in refused(
            "predict", "digits", "model", 0.25, "log"
        )


@pytest.mark.parametrize(
    "damage", [{"stages": None}, {"stages": [[[1], [[1], []]]]}, {"stages": [[[9], [[9]]]]}]
)
def test_damaged_partial_counts_are_drawn_again(damage, tmp_path):
    for file in RELEASE.glob("logs/predict-shared.tsv*"):
        shutil.copy(file, tmp_path)
    partial = tmp_path / "predict-shared.tsv.partial"
    content = json.loads(partial.read_text())
    state = {key: value for key, value in (content["state"] | damage).items() if value}
    partial.write_text(json.dumps(content | {"state": state}))
    ok("predict", "digits", MODEL, 0.25, "predict-shared.tsv", "--N", 600, "--skip", 18)
    rows = (
        rows_without_time(folder / f"predict-shared{end}.tsv")
        for folder, end in ((tmp_path, ""), (RELEASE / "logs", ".finished"))
    )
    np.testing.assert_allclose(*(np.array(each, float) for each in rows), atol=1)


@pytest.mark.parametrize(
    "name", [os.fsdecode(b"caf\xe9.tsv"), "a\x01\x1b\tb.tsv"], ids=["latin-1", "control"]
)
def test_any_name_can_be_plotted(name, tmp_path):

    shutil.copy(FORMAT1 / "log.tsv", tmp_path / name)
    assert ok("report", name, "--plot", "a.svg", "--plot-p-lower", "a.pdf").stderr == ""
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")


def test_a_report_says_what_it_recomputed():
    for style in ("text", "latex", "csv", "json"):
        text = ok("report", FORMAT1 / "log.tsv", "--alpha", 0.9, "--format", style).stdout
        assert "recomputed from the stored votes with alpha=0.9 (the run had 0.001)" in text


def test_logs_of_other_scripts(tmp_path):
    rows = "0\t1\t1\t0.5\t1\t1\n1\t1\t-1\t-1.0\t0\t1\n2\t1\t0\t-1\t0\t1\n3\t0\t0\t1.5\t1\t1\n"
    for name, header in (("a", HEADER), ("b", HEADER.replace("radius", "Certified Radius"))):
        (tmp_path / name).write_text(header + rows)
    (tmp_path / "empty").write_text(HEADER)
    found = json.loads(
        ok("report", "a", "b", "empty", "--json", "--envelope", "--plot", "a.png").stdout
    )
    assert [(s["acr"], s["finished"]) for s in found[:3]] == [
        (0.5, None),
        (0.5, None),
        (None, False),
    ]
    assert "empty (unfinished)" in ok("report", "a", "empty", "--per-class").stdout
    assert "no rows yet" in refused("report", "empty")
    (tmp_path / "c").write_text(HEADER.replace("radius", "attack_radius") + rows)
    assert "its column attack_radius" in ok("report", "c").stderr
    (tmp_path / "d").write_text(HEADER + "0\t1\t1\t-1.0\t1\t1\n")
    assert "line 2: radius is '-1.0'" in refused("report", "d")


def test_an_error_of_the_model_is_not_blamed_on_the_input():
    def broken(_, x):
        raise ValueError("the licence has expired")

    norm, x = nn.BatchNorm(True), np.ones((1, 4), np.float32)
    for model, params, message in (
        (norm, {"params": random_variables(norm, (4,))["params"]}, "lacks variables.*batch_stats"),
        (broken, None, "raised ValueError: the licence"),
        (lambda _, x: x if x.sum() > 0 else -x, None, "cannot trace"),
    ):
        with pytest.raises(ValueError, match=message) as caught:
            sj.certify(KEY, model, params, x, 0.25, 0)
        assert "cannot take inputs" not in str(caught.value)


@pytest.mark.slow
def test_a_warmup_above_one_counts_epochs(digits):
    recipe = sj.training.Recipe(0.25, "20%", epochs=4)
    by_share, by_epochs = (
        sj.train(KEY, sj.models.MLP((8,)), digits[0], recipe.replace(warmup=warmup)).history
        for warmup in (0.5, 2)
    )
    assert by_share == by_epochs
    assert "there are only 1" in ok(*shlex.split(TRAIN), "--warmup", 10, "--epochs", 1).stderr
