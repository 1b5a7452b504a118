import errno
import itertools
import os

import jax
import numpy as np
import pytest
from support import KEY, linear, rows_without_time

import smoothjax as sj
from smoothjax.certification import datasets
from smoothjax.results import merge_logs, read_log, summarize
from smoothjax.sampling.compiled import CompiledVoter
from smoothjax.sampling.dense import Dense

pytestmark = pytest.mark.quick_compile

SETTINGS = {"sigma": 0.25, "weight_sigma": 0.03, "n": 600, "indices": range(0, 120, 3)}


@pytest.fixture
def run(trained, digits, tmp_path):
    def certify(name="log.tsv", key=KEY, params=trained[1], data=digits[1], **changes):
        return sj.certify_dataset(
            key, trained[0], params, data, tmp_path / name, **SETTINGS | changes
        )

    return certify


def test_logs_hold_what_the_functions_return(run, trained, digits, tmp_path):
    arguments = KEY, *trained, digits[1].x[:120:3]
    log, cert = run(), sj.certify(*arguments, 0.25, 0.03, n=600)
    assert (
        (tmp_path / "log.tsv")
        .read_text()
        .startswith("idx\tlabel\tpredict\tradius\tcorrect\ttime\t")
    )
    for column, values in {
        "radius": cert.radius,
        "predict": cert.prediction,
        "p_lower": cert.p_lower,
    }.items():
        np.testing.assert_array_equal(log[column], values)
    other = sj.certify(*arguments, 0.25, 0.03, n=600, alpha=0.05, formula="kl")
    np.testing.assert_array_equal(log.recompute("kl", 0.05)["radius"], other.radius)
    np.testing.assert_array_equal(
        run("p", predict=True)["predict"], sj.predict(*arguments, 0.25, 0.03, 600)
    )
    at, decision = run("at", radius=0.3), sj.certify_at(*arguments, 0.3, 0.25, 0.03, 600)
    np.testing.assert_array_equal(at["predict"], decision.prediction)
    summary = summarize(at, [0, 0.3])
    assert (summary["acr"], summary["certified_accuracy"]) == (None, [None, at["correct"].mean()])


@pytest.mark.parametrize("radius", [None, 0.3])
@pytest.mark.slow
def test_a_block_resumes_from_its_partial_counts_with_any_batch_size(
    run, tmp_path, monkeypatch, radius
):
    chunks, drawn, allowed = CompiledVoter.chunks, [], [10**9]

    def failing(self, key, x, *arguments):
        for made, counts in chunks(self, key, x, *arguments):
            if not allowed[0]:
                raise RuntimeError("power cut")
            allowed[0] -= 1
            drawn.append(made * len(x))
            yield made, counts

    monkeypatch.setattr(CompiledVoter, "chunks", failing)
    monkeypatch.setattr("smoothjax.sampling.compiled._CHUNK_SECONDS", 0)  # One step a chunk.
    options = {"sampler": "shared", "radius": radius, "checkpoint_seconds": 0}
    run("unbroken.tsv", **options)
    needed, interruptions = sum(drawn), 0
    drawn.clear()
    for batch_size in itertools.cycle([None, 16]):
        allowed[0] = 3
        try:
            run(batch_size=batch_size, **options)
            break
        except RuntimeError:
            interruptions += 1
    assert interruptions >= 2
    assert sum(drawn) == needed
    assert rows_without_time(tmp_path / "log.tsv") == rows_without_time(tmp_path / "unbroken.tsv")
    assert not (tmp_path / "log.tsv.partial").exists()


def test_a_cut_off_line_is_written_again_after_a_move(run, tmp_path):
    run()
    expected, content = rows_without_time(tmp_path / "log.tsv"), (tmp_path / "log.tsv").read_bytes()
    (tmp_path / "moved.tsv").write_bytes(content[: len(content) // 2])
    (tmp_path / "log.tsv.settings.json").rename(tmp_path / "moved.tsv.settings.json")
    assert run("moved.tsv").finished
    assert rows_without_time(tmp_path / "moved.tsv") == expected


def test_anything_else_on_the_same_file_is_refused(run, trained, digits, tmp_path, monkeypatch):
    run()
    before = (tmp_path / "log.tsv").read_bytes()
    for change, message in (
        ({"sigma": 0.3}, "sigma was 0.25, now 0.3"),
        ({"weight_sigma": "2%"}, "weight_sigma was 0.03, now 2%"),
        ({"n": 700}, "n was 600"),
        ({"key": jax.random.key(1)}, "seed was"),
        ({"sampler": "shared"}, "sampler was dense"),
        ({"params": jax.tree.map(lambda w: w * 1.001, trained[1])}, "model_sha256"),
        ({"data": (digits[1].x * 0.99, digits[1].labels)}, "data_sha256"),
        ({"predict": True}, "kind was certify"),
    ):
        with pytest.raises(ValueError, match=message):
            run(**change)
    with (
        datasets.claim(tmp_path / "log.tsv"),
        pytest.raises(ValueError, match="Another process"),
    ):
        run()
    monkeypatch.setattr(Dense, "stream_version", 99)
    with pytest.raises(ValueError, match="stream_version"):
        run()
    assert (tmp_path / "log.tsv").read_bytes() == before
    assert run(n=700, overwrite=True).settings["n"] == 700
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="no settings file"):
        run("notes")


def test_a_changed_function_is_another_model(tmp_path):
    arguments = np.eye(2), (np.eye(2), [0, 1]), tmp_path / "log.tsv"
    for _ in range(2):
        assert sj.certify_dataset(KEY, linear, *arguments, sigma=0.1, weight_sigma=0, n=50).finished
    with pytest.raises(ValueError, match="model_sha256"):
        sj.certify_dataset(KEY, lambda w, x: -x @ w, *arguments, sigma=0.1, weight_sigma=0, n=50)


def test_shards_merge_into_the_whole_run(run):
    whole, shards = run(), [run(f"{i}.tsv", shard=(i, 3)) for i in (1, 2, 3)]
    merged = merge_logs(shards)
    assert merged.finished
    jax.tree.map(np.testing.assert_array_equal, merged.columns, whole.columns)
    for logs, message in (
        (shards[:2], "gap"),
        ([*shards, whole], "overlap"),
        ([*shards[:2], run("other.tsv", shard=(0, 3), alpha=0.01)], "alpha was 0.001, now 0.01"),
    ):
        with pytest.raises(ValueError, match=message):
            merge_logs(logs)


def test_a_full_disk_keeps_the_rows_so_far(run, tmp_path, monkeypatch):
    options, fsync = {"sampler": "shared", "batch_size": 16}, os.fsync

    def nearly_full(descriptor):
        if os.fstat(descriptor).st_size > 1500:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match="No space.*14 rows are whole"),
    ):
        patch.setattr(os, "fsync", nearly_full)
        run(**options)
    assert len(read_log(tmp_path / "log.tsv")) == 14
    assert run(**options).finished


@pytest.mark.filterwarnings("ignore:.*was trained at")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weight_sigma": 2.0}, "the weight noise"),
        ({"weight_sigma": 2.0, "radii": [0, 0.1]}, "the weight noise"),
        ({"sigma": 5.0}, "sigma mismatch"),
        ({"radii": [0.55, 0.56]}, "radius 0.55 is too large"),
    ],
)
def test_a_hopeless_run_names_its_likely_cause(run, change, cause):
    with pytest.warns(sj.SmoothjaxWarning, match=f"Almost every input.*{cause}"):
        log = run(**change)
    assert cause in summarize(read_log(log.name))["notes"][-1]


def test_too_few_votes_are_named_as_the_cause(tmp_path):
    data = np.tile([0.0, 0.5], (20, 1)), np.ones(20, int)
    with pytest.warns(sj.SmoothjaxWarning, match="n=12 is too small"):
        sj.certify_dataset(
            KEY, linear, np.eye(2), data, tmp_path / "a", sigma=1, weight_sigma=0, n=12
        )
