import json
import shlex

import numpy as np
import pytest
from PIL import Image
from support import ROOT, cli, finish, ok, refused, rows_without_time, start

import smoothjax as sj
from smoothjax.results import read_log

pytestmark = pytest.mark.quick_compile


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return ok(*shlex.split(line))


def test_help_has_examples_and_imports_stay_lazy():
    assert ok("--version").stdout == f"smoothjax {sj.__version__}\n"
    for command in ("train", "certify", "predict", "report", "import", "bound", "attack"):
        assert f"  smoothjax {command} " in ok(command, "--help").stdout
    script = """
import sys, smoothjax, smoothjax.cli
assert not {"jax", "numpy"} & set(sys.modules)
smoothjax.results.report
assert "jax" not in sys.modules
smoothjax.certify
assert not {"orbax.checkpoint", "matplotlib", "torch", "tensorflow_datasets"} & set(sys.modules)
assert all(getattr(smoothjax, name) is not None for name in smoothjax.__all__)
"""
    finish(start("-c", script))


@pytest.mark.slow
def test_job_script_lines_in_the_old_spelling():
    run(
        "train digits mlp out/noise_0.25 --batch 100 --noise 0.25 --lr 0.05 --epochs 12 "
        "--lr_step_size 8 --gamma 0.5 --momentum 0.8 --weight-decay 1e-3 --workers 4 "
        "--print-freq 10"
    )
    recipe = sj.load_model("out/noise_0.25")[2]["training"]["recipe"]
    names = (
        "batch_size",
        "sigma",
        "learning_rate",
        "lr_step_size",
        "gamma",
        "momentum",
        "weight_decay",
    )
    assert [recipe[name] for name in names] == [100, 0.25, 0.05, 8, 0.5, 0.8, 1e-3]
    assert "sigma was 0.25, now 0.5" in refused(
        "train", "digits", "mlp", "out/noise_0.25", "--noise_sd", 0.5
    )
    result = run(
        "certify digits out/noise_0.25/checkpoint.pth.tar 0.25 data/certify/sigma_0.25 --skip 20 "
        "--max 100 --batch 400 --N0 50 --N 1000 --alpha 0.01 --split train"
    )
    assert result.stderr == ""
    assert "n0=50" in result.stdout
    assert read_log("data/certify/sigma_0.25")["idx"].tolist() == [0, 20, 40, 60, 80]
    run("predict digits out/noise_0.25 0.25 predictions --N 100 --skip 100 --max -1 --batch 400")
    with open("predictions") as file:
        assert file.readline().startswith("idx\tlabel\tpredict\tcorrect\ttime")
    assert json.loads(run("report predictions --json").stdout)[0]["acr"] is None


@pytest.mark.slow
def test_weight_noise_comes_from_the_checkpoint_or_the_flag(saved_model, monkeypatch):
    base = f"certify digits {saved_model} 0.25 --N 200 --skip 10"
    assert "weight_sigma=5% (from the checkpoint)" in run(f"{base} a").stdout
    for name, level, stored in (("b", "2%", "2%"), ("c", "0.01", 0.01), ("d", "0", 0)):
        run(f"{base} {name} --weight-sigma {level}")
        assert read_log(name).settings["weight_sigma"] == stored
    run(f"{base} auto --weight-sigma auto")
    assert 0.02 < read_log("auto").settings["weight_sigma"] < 0.3
    monkeypatch.setattr(
        "smoothjax.training.defaults.tolerated_sigma", None
    )  # A resume must not search.
    run(f"{base} auto --weight-sigma auto")
    assert (
        "warning: sigma=0.002, but the model was trained at sigma=0.25"
        in run(base.replace("0.25", "0.002") + " e").stderr
    )


@pytest.mark.slow
def test_shards_and_single_radii(saved_model):
    base = f"certify digits {saved_model} 0.25 --N 500 --skip 4 --seed 0"
    for line in ("all", "s0 --shard 0/2", "s1 --shard 1/2", "at --radius 0.3"):
        run(f"{base} {line}")
    whole, merged, at = (
        json.loads(run(f"report {logs} --json").stdout)[0]
        for logs in ("all", "s0 s1 --merge", "at")
    )
    assert (merged["acr"], merged["finished"]) == (whole["acr"], True)
    assert (at["acr"], at["radii"]) == (None, [0.3])
    assert "gap" in refused("report", "s0", "--merge")
    assert "I/K" in refused(*shlex.split(f"{base} s --shard 3"))


def test_a_users_factory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_models.py").write_text(
        "import numpy as np\ndef make():\n    return (lambda w, x: x @ w), np.eye(2)\n"
    )
    np.savez("points.npz", x=5.0 * np.eye(2), y=[0, 1])
    run("certify points.npz my_models:make 0.25 log --N 100")
    assert read_log("log")["correct"].all()
    assert "Cannot import" in refused("certify", "points.npz", "my_models:nope", 0.25, "other")
    assert "training data only" in refused(
        "certify", "points.npz", "my_models:make", 0.25, "auto", "--weight-sigma", "auto"
    )


@pytest.mark.slow
def test_tabular_scaling_is_fitted_on_training_data_and_stored():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    x = np.stack([rng.normal(500, 100, 600), rng.normal(4 * y, 0.5)], 1)
    np.savez("table.npz", x_train=x[:500], y_train=y[:500], x_test=x[500:], y_test=y[500:])
    run("train table.npz mlp model --sigma 0.5 --epochs 10 --batch 50 --hidden 8")
    np.testing.assert_allclose(sj.load_model("model")[0].mean, x[:500].mean(0), rtol=1e-5)
    run("certify table.npz model 0.5 log --N 500")
    (summary,) = json.loads(run("report log --json --radii 0.5").stdout)
    assert summary["certified_accuracy"][0] > 0.9
    assert "own units" in summary["units"]


@pytest.mark.slow
def test_class_folders_train_fine_tune_and_certify(tmp_path):
    for split, names in (("train", ("dark", "light")), ("val", ("light",))):
        for name in names:
            (tmp_path / "data" / split / name).mkdir(parents=True)
            for index in range(8):
                image = Image.new("L", (6, 6), 20 * index // 8 + 200 * (name == "light"))
                image.save(tmp_path / "data" / split / name / f"{index}.png")
    run("train data mlp model --sigma 0.25 --epochs 10 --hidden 8")
    run("train data mlp tuned --sigma 0.25 --epochs 1 --init model --lr 0.001")
    run("certify data tuned 0.25 log --N 100")
    assert read_log("log")["label"].tolist() == read_log("log")["predict"].tolist() == [1] * 8


def test_bad_input_gets_one_message_and_an_exit_code(saved_model, digits, tmp_path):
    x, y = digits[1].x[:20], digits[1].labels[:20]
    for arrays, message in (
        ({"x": 255 * x, "y": y}, "range over [0, 255]"),
        ({"x": x[:, :7], "y": y}, "shape (8, 8, 1)"),
        ({"x": x, "y": y + 5}, "out of range"),
    ):
        np.savez("bad.npz", **arrays)
        assert message in refused("certify", "bad.npz", saved_model, 0.25, "log")
    assert not (tmp_path / "log").exists()
    np.savez("bytes.npz", x=np.uint8(255 * x[..., 0]), y=y)
    ok("certify", "bytes.npz", saved_model, 0.25, "log", "--N", 100)
    assert read_log("log")["correct"].mean() > 0.7
    np.savez("large.npz", x=255 * x, y=y)
    assert "--range 0,255" in refused("train", "large.npz", "mlp", "model", "--sigma", 0.25)
    assert "n >= 10" in refused("certify", "digits", saved_model, 0.25, "other", "--N", 9)
    assert "no model.json" in refused("certify", "digits", "nowhere", 0.25, "other", code=3)
    assert "cifar_resnet<depth>" in refused("train", "digits", "vgg", "model", "--sigma", 0.25)
    assert "diverged" in refused(
        "train", "digits", "mlp", "model", "--sigma", 0.25, "--lr", 1e6, code=4
    )
    assert cli("certify", "digits").exit_code == 2


def test_an_unwritable_path_is_reported_before_any_work(tmp_path):
    (tmp_path / "file").write_text("")
    assert "Cannot write" in refused("certify", "no-data", "no-model", 0.25, "file/log", code=3)
    assert "Cannot write" in refused(
        "train", "no-data", "mlp", "file/model", "--sigma", 0.25, code=3
    )
    assert "is a folder" in refused("certify", "no-data", "no-model", 0.25, tmp_path, code=3)


@pytest.mark.slow
def test_bound_prints_every_method_with_its_terms():
    run("train digits mlp model --sigma 0.25 --recipe best --epochs 30 --hidden 32 --prior learnt")
    found = json.loads(run("bound model --radii 0.1 --N 1000 --json").stdout)
    by_method = {bound["method"]: bound for bound in found}
    assert {name: b["vacuous"] for name, b in by_method.items()} == {
        "pac-bayes": False,
        "prior-held-out": False,
        "held-out": False,
        "paper": True,
        "paper-corrected": True,
    }
    assert by_method["pac-bayes"]["terms"]["kl"] > 0
    finer = run("bound model --radii 0.1 --N 1000 --json --method pac-bayes --group 16").stdout
    assert json.loads(finer)[0]["value"] < by_method["pac-bayes"]["value"]
    text = run("bound model --method paper").stdout
    assert all(word in text for word in ("vacuous", "psi=", "two classes"))
    assert "prior's relative level" in run("certify digits model 0.25 log --N 100 --skip 20").stdout


@pytest.mark.slow
def test_attacked_accuracy_is_never_called_certified():
    run(
        "train digits mlp model --sigma 0 --epochs 10 --batch 64 --lr 0.03 "
        "--objective trades --option epsilon=0.1 --option steps=2 --s2o fast"
    )
    text = run("attack digits model --epsilon 0.1").stdout
    assert "Attacked accuracy (PGD-20" in text
    assert "certif" not in text.lower()
    result = json.loads(
        run("attack digits model --epsilon 0.5 --norm l2 --method fgm --json").stdout
    )
    assert 0.2 < result["attacked"] < result["clean"]


def test_a_format_1_log_resumes_to_the_same_rows(tmp_path):
    fixture = ROOT / "tests/fixtures/format1"
    (tmp_path / "log.tsv").write_text(
        "".join((fixture / "log.tsv").read_text().splitlines(True)[:4])
    )
    (tmp_path / "log.tsv.settings.json").write_text((fixture / "log.tsv.settings.json").read_text())
    ok("certify", "digits", fixture / "model", 0.25, "log.tsv", "--N", 1000, "--skip", 30)
    assert rows_without_time("log.tsv")[:3] == rows_without_time(fixture / "log.tsv")[:3]
    # Normals differ in their last bits between JAX versions, which can move a vote.
    assert np.abs(read_log("log.tsv")["count"] - read_log(fixture / "log.tsv")["count"]).max() <= 2
