"""Real processes, killed at several points and started again."""

import json
import signal

import pytest
from support import assert_trees_equal, finish, ok, refused, rows_without_time, start, wait_for

import smoothjax as sj

pytestmark = pytest.mark.slow

SIGNALS = [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)]


def launch(command):
    return start("-m", "smoothjax", *command, "--checkpoint-seconds", 0)


def read(path, *names):
    try:
        content = json.loads(path.read_text())
    except FileNotFoundError:
        return None
    return [content[name] for name in names]


def interrupt(command, progress, signals=SIGNALS, while_alive=lambda: None):
    """Stop the command with each signal, each time after it has saved new progress."""
    for number, code in signals:
        before, process = progress(), launch(command)
        try:
            wait_for(lambda before=before: progress() not in (None, before), process)
            process.send_signal(signal.SIGSTOP)
            while_alive()
            process.send_signal(number)
        finally:
            process.send_signal(signal.SIGCONT)
        output = finish(process, code)
        assert ("resume" in output) == (code > 0)


def test_certify_survives_every_signal(saved_model, tmp_path):
    def command(name):
        return (
            "certify",
            "digits",
            saved_model,
            0.25,
            tmp_path / name,
            "--sampler",
            "shared",
            "--batch",
            30,
            "--N",
            10_000,
            "--seed",
            0,
        )

    def second_writer():
        assert "Another process" in refused(*command("log"))

    interrupt(
        command("log"),
        lambda: read(tmp_path / "log.partial", "done", "state"),
        SIGNALS,
        second_writer,
    )
    assert not sj.results.read_log(tmp_path / "log").finished
    ok(*command("log"))
    ok(*command("unbroken"))
    assert rows_without_time(tmp_path / "log") == rows_without_time(tmp_path / "unbroken")


@pytest.mark.parametrize("arch", ["mlp", "cifar_resnet8"])
def test_train_survives_every_signal(arch, tmp_path):
    def command(name):
        return (
            "train",
            "digits",
            arch,
            tmp_path / name,
            "--sigma",
            0.25,
            "--weight-sigma",
            "5%",
            "--batch",
            32,
            "--lr",
            0.02,
            "--epochs",
            12 if arch == "mlp" else 1,
        )

    state = tmp_path / "model/resume/state.json"
    steps = set()

    def progress():
        steps.update(read(state, "step") or ())
        return read(state, "step")

    # The ResNet adds batch statistics and streamed batches, for which one signal is enough.
    interrupt(command("model"), progress, SIGNALS if arch == "mlp" else SIGNALS[1:2])
    assert any(step % 44 for step in steps)  # Some checkpoint was in the middle of an epoch.
    with pytest.raises(FileNotFoundError, match="not finished"):
        sj.load_model(tmp_path / "model")
    ok(*command("model"))
    ok(*command("unbroken"))
    (_, resumed, info), (_, unbroken, other) = (
        sj.load_model(tmp_path / n) for n in ("model", "unbroken")
    )
    assert_trees_equal(resumed, unbroken)
    assert info["history"] == other["history"]
    assert not state.parent.exists()
