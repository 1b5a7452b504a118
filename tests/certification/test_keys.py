"""Secret keys, the groups of inputs that share draws, and what a log records of them."""

import json

import jax
import numpy as np
import pytest
from support import KEY, linear, ok, rows_without_time

import smoothjax as sj
from smoothjax.results import read_log

pytestmark = pytest.mark.quick_compile

EYE = np.eye(2, dtype=np.float32)


def test_every_bit_of_a_secret_key_varies():
    keys = np.array([jax.random.key_data(sj.secret_key()) for _ in range(64)])
    bits = np.unpackbits(keys.view(np.uint8), axis=1)
    assert bits.shape[1] == 64
    assert (bits.min(0) < bits.max(0)).all()


def test_without_a_seed_each_run_has_its_own_key_and_still_resumes(saved_model, tmp_path):
    def run(command, name, *more):
        text = ok(command, "digits", saved_model, 0.25, tmp_path / name, "--N", 200, *more).stdout
        seed = read_log(tmp_path / name).meta["seed"]
        assert more or str(seed[1]) not in text
        return seed

    first, log = run("certify", "a"), tmp_path / "a"
    assert len({str(seed) for seed in (first, run("certify", "b"), run("predict", "c"))}) == 3
    assert run("certify", "d", "--seed", 7) == [0, 7]
    unbroken = rows_without_time(log)
    log.write_text("".join(log.read_text().splitlines(True)[:100]))
    assert run("certify", "a") == first
    assert rows_without_time(log) == unbroken
    assert run("certify", "a", "--overwrite") != first

    assert run("certify", "part0", "--shard", "0/2") != run("certify", "part1", "--shard", "1/2")
    for how in (
        [tmp_path / "part0", tmp_path / "part1", "--merge"],
        ["--group", f"g={tmp_path}/part?"],
    ):
        (row,) = json.loads(ok("report", *how, "--json").stdout)
        assert (row["examples"], row["finished"]) == (360, True)


def test_a_bound_takes_a_secret_key(saved_model, monkeypatch):
    keys = []
    monkeypatch.setattr(sj.bounds, "held_out_bound", lambda key, *_, **__: keys.append(key) or [])
    for _ in range(2):
        ok("bound", saved_model, "--method", "held-out", "--json")
    assert not np.array_equal(*map(jax.random.key_data, keys))


@pytest.mark.parametrize("sampler", ["dense", "shared"])
def test_inputs_share_draws_within_a_group_only(sampler, tmp_path):
    x, options = np.zeros((200, 2), np.float32), {"n": 100, "sampler": sampler}
    counts = sj.sample_votes(KEY, linear, EYE, x, 0.25, 0, **options)
    assert set(np.flatnonzero(np.diff(counts[:, 0])) + 1) == {64, 128, 192}
    traced = jax.jit(
        lambda x: sj.sample_votes(KEY, linear, EYE, x, 0.25, 0, batch_size=24, **options)
    )
    np.testing.assert_array_equal(traced(x), counts)

    options |= {"sigma": 0.25, "weight_sigma": 0, "predict": True}
    data = x + np.float32([0.3, 0]), np.zeros(200, int)
    shards = [
        sj.certify_dataset(KEY, linear, EYE, data, tmp_path / f"{i}", shard=(i, 3), **options)
        for i in range(3)
    ]
    log = sj.results.merge_logs(shards)
    assert log.meta["group_size"] == 64
    expected = sj.sample_votes(KEY, linear, EYE, data[0], 0.25, 0, 100, sampler)
    np.testing.assert_array_equal(log["count"], expected[:, 0])


@pytest.mark.slow
@pytest.mark.quick_compile(False)
def test_certified_accuracy_varies_between_keys_no_more_than_its_interval_assumes(real_data):
    real_data("mnist")
    test, (model, params, _) = sj.data.load_dataset("mnist"), sj.load_model("pretrained:mnist-mlp")
    g, x, shares = sj.Smoothed(model, params, 0.5, "2%"), test.inputs(slice(None)), []
    for seed in range(8):
        cert = g.certify(jax.random.key(seed), x, n=100)
        shares.append(np.mean((cert.prediction == test.labels) & (cert.radius >= 0.7)))
    assert np.std(shares, ddof=1) < np.sqrt(np.mean(shares) * (1 - np.mean(shares)) / len(x))


def certify(path, weight_sigma=0, **options):
    data = np.float32([[1, 0], [0, 1]]), [0, 1]
    return sj.certify_dataset(
        KEY, linear, EYE, data, path, sigma=0.25, weight_sigma=weight_sigma, n=50, **options
    )


def test_a_tree_of_levels_resumes_after_rounding_and_not_after_a_change(tmp_path):
    levels = np.float32([[0.02, 0.03]])
    certify(tmp_path / "a", levels)
    assert certify(tmp_path / "a", np.nextafter(levels, 1)).finished
    for changed in (1.01 * levels, levels[:, ::-1]):
        with pytest.raises(ValueError, match="weight_sigma was tree"):
            certify(tmp_path / "a", changed)


def test_the_mode_of_jaxs_normals_is_recorded(tmp_path):
    if "jax_random_normal_mode" not in jax.config.values:
        pytest.skip("This JAX has one way to draw normals.")
    certify(tmp_path / "a")
    jax.config.update("jax_random_normal_mode", "high")
    try:
        with pytest.raises(ValueError, match="generator was"):
            certify(tmp_path / "a")
    finally:
        jax.config.update("jax_random_normal_mode", "low")


@pytest.mark.parametrize(
    "info", [{"seed": 0}, {"kind": "mine"}, {"accuracy_without": 1}, {"mine": {1, 2}}]
)
def test_info_that_would_spoil_a_file_is_refused_before_any_work(info, tmp_path):
    with pytest.raises(ValueError, match=f"info.*{next(iter(info))}"):
        certify(tmp_path / "a", info=info)
    assert not (tmp_path / "a").exists()
    assert read_log(certify(tmp_path / "a", info={"mine": 1}).name).meta["mine"] == 1


def test_logs_that_differ_in_more_than_their_seed_get_their_own_rows(tmp_path):
    levels = ["2%", "2%", "60%", np.float32([[0.01]]), np.float32([[0.3]])]
    logs = [certify(tmp_path / str(i), level) for i, level in enumerate(levels)]
    rows = json.loads(sj.results.report({"g": logs}, format="json"))
    assert [(row["label"], row["count"]) for row in rows] == [
        ("g (weight_sigma=2%)", 2),
        ("g (weight_sigma=60%)", 1),
        ("g (weight_sigma=a tree of 1.4%)", 1),
        ("g (weight_sigma=a tree of 42%)", 1),
    ]
