"""Every script runs to its figure. digits stands in for the data, so that none is needed."""

import argparse
import json
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from support import KEY, ROOT, linear

import records
import smoothjax as sj
from common import fig3, runner
from smoothjax.checkpoints import pretrained
from smoothjax.data import mnist
from smoothjax.results.groups import Row
from smoothjax.sampling.compiled import CompiledVoter
from smoothjax.training.feeding import Feeder

pytestmark = [pytest.mark.quick_compile, pytest.mark.slow]
COMPUTES = pytest.mark.quick_compile(False)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def script(out, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--scale", "smoke", "--out", str(out), *arguments])
        runpy.run_path(str(ROOT / "experiments" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr()

    return run


def colours(folder, faintest=1):
    """A data set that a few steps can learn. Faint images have small radii."""
    y, path = np.arange(1024) % 3, str(folder / "colours.npz")
    shades = np.random.default_rng(0).uniform(0.9, 1, (1024, 16, 16, 3))
    shades *= np.linspace(faintest, 1, 1024)[:, None, None, None]
    np.savez(path, x=np.eye(3)[y, None, None] * shades, y=y)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "fig2_spectral",
        "fig3_mnist",
        "fig3_fashion",
        *(pytest.param(name, marks=COMPUTES) for name in ("fig3_cifar", "table1_overhead")),
        "bounds_mnist",
        "compare_training",
        "compare_objectives",
        "other_noises",
        "bounds_convnet",
        "records",
        "s2o_fig3_simulation",
        "s2o_fig4_statistics",
    ],
)
def test_a_script_writes_its_figure_and_redraws_without_working(name, script, out, monkeypatch):
    data = "digits"
    if name in ("fig3_cifar", "bounds_convnet"):  # A digit is too small for crops, and for LeNet.
        data = colours(out)
    assert script(name, "--data", data).out.startswith(f"{name}: scale smoke\n")
    assert all((out / f"{name}_smoke.{kind}").stat().st_size for kind in ("png", "pdf", "csv"))
    numbers = json.loads((out / f"{name}_smoke.json").read_text())
    assert numbers["scale"] == "smoke"
    monkeypatch.setattr(Feeder, "run", None)
    monkeypatch.setattr(CompiledVoter, "chunks", None)
    script(name, "--data", data)
    assert json.loads((out / f"{name}_smoke.json").read_text()) == numbers


def test_the_cifar10_table_sets_a_model_beside_the_records_at_its_sigma(tmp_path):
    options = argparse.Namespace(scale="smoke", out=tmp_path, train=False, data=None)
    case = records.CIFAR10[0]._replace(dataset=colours(tmp_path, faintest=0), arch="mlp")
    records.publish_cifar10(runner.Experiment("records", options), (case,))
    table = pd.read_csv(tmp_path / "records_cifar10_smoke.csv")
    shares = []
    for column, ending, record in (("r=0", "-curve", 80.4), ("r=2 sigma", "", 59.3)):
        log = pd.read_csv(tmp_path / f"smoke/colours.npz/best-cifar10-0.25{ending}.tsv", sep="\t")
        shares.append(100 * log.correct.mean())
        ours, *theirs = table[column]
        assert ours.startswith(f"{shares[-1]:.1f} (")
        assert max(map(float, theirs)) == record
    assert shares[0] > shares[1] > 0


def test_the_other_tasks_write_their_tables(script, out):
    script("other_tasks")
    for task, heading in {"values": "worst error", "positions": "IoU", "top_k": "r=0.25"}.items():
        assert heading in (out / f"other_tasks_{task}_smoke.csv").read_text()


def test_weights_that_cannot_be_sampled_lose_only_that_estimate(script, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise ValueError("The loss fell.")

    monkeypatch.setattr(sj.training, "sample_weights", refuse)
    script("s2o_fig4_statistics", "--data", "digits", "--out", str(tmp_path))
    numbers = json.loads((tmp_path / "s2o_fig4_statistics_smoke.json").read_text())
    assert "No sampling estimate for adversarial, seed 0, clean" in numbers["caption"]
    (run,) = numbers["results"]["none"]
    assert run["unsampled"] == ["clean: The loss fell."]
    assert run["Laplace, clean"]["input_norm"] >= 1


def test_tiny_radii_keep_their_digits_in_the_table(tmp_path):
    def row(sigma):
        data, path = (np.eye(2), [0, 1]), tmp_path / f"{sigma}.tsv"
        log = sj.certify_dataset(
            KEY, linear, np.eye(2), data, path, sigma=sigma, weight_sigma=0, n=200
        )
        return Row("", [log], True)

    # 200 unanimous votes certify 1.826 sigma.
    *_, acr, gain, _, _ = fig3._cells([row(2e-4)], row(1.2e-4), 1e-4)
    assert (acr, gain) == ("0.000365", "0.000146")


def test_candidate_recipes_are_scored_without_the_test_set(script, out, monkeypatch):
    def training_only(name, split):
        assert split == "train"
        return load(name, split)

    load = sj.data.load_dataset
    monkeypatch.setattr(sj.data, "load_dataset", training_only)
    script("choose_recipe", "--data", "digits")
    (row,) = json.loads((out / "choose_recipe_mnist_smoke.json").read_text())["results"]
    assert row[:2] == ["mlp", "smoothadv"]


def test_steps_can_be_listed_without_data_and_run_alone(script, tmp_path):
    listed = script("fig3_imagenet", "--scale", "paper", "--list-steps").out.splitlines()
    assert (listed[1], listed[-1]) == ("0\ttrain-alpha0", "12\tfigure")
    script("fig3_mnist", "--data", "digits", "--out", str(tmp_path), "--step", "2")
    assert [path.name for path in tmp_path.glob("*/*/*")] == ["mlp-alpha0.1-seed0"]


def test_paper_scale_estimates_its_time_first(script, tmp_path, monkeypatch):
    def stop(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("common.sweeps.train", stop)
    monkeypatch.setattr(
        "common.estimates.print", lambda text, **_: said.append(text), raising=False
    )
    said = []
    with pytest.raises(SystemExit):
        script("fig3_mnist", "--scale", "paper", "--data", "digits", "--out", str(tmp_path))
    assert said[0].startswith("Estimated time")


def test_the_demo_falls_back_on_digits_and_says_so(script, tmp_path, monkeypatch):
    monkeypatch.setenv("SMOOTHJAX_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(mnist.SOURCES, "fashion_mnist", mnist.SOURCES["mnist"])
    output = script("demo")
    assert "digits instead" in output.err
    assert "certified accuracy" in output.out


@COMPUTES
def test_fig3_takes_shipped_models_and_says_so(script, out, tmp_path, monkeypatch):
    _, params, info = sj.load_model(ROOT / "tests/fixtures/release-0.1/resnet")
    monkeypatch.setattr(pretrained, "FOLDER", tmp_path)
    for name in ("cifar10-plain", "cifar10-regularized"):
        pretrained.write(name, params, info)
    digits = {split: sj.data.load_dataset("digits", split) for split in ("train", "test")}
    monkeypatch.setattr(
        "common.sweeps.load_dataset", lambda _, split: digits[split].subset(slice(12))
    )
    monkeypatch.setattr("common.sweeps.train", None)
    text = script("fig3_cifar", "--scale", "resnet20").out
    assert all(words in text for words in ("--train trains them anew", "Estimated time"))
    assert (out / "fig3_cifar_resnet20.csv").read_text().endswith(",0.0000,0.0000,0.0000\n")
    assert (out / "fig3_cifar_resnet20.png").exists()
