"""Models that show only their answers: functions, scikit-learn's estimators and ONNX files."""

import json
import pickle
import textwrap

import jax
import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper, numpy_helper
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import KEY, linear, ok, refused, rows_without_time

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

RNG = np.random.default_rng(0)
W = RNG.normal(size=(4, 3)).astype(np.float32)
X = np.round(255 * RNG.random((70, 4))).astype(np.float32) / 255


def smoothed(function, **options):
    return sj.Smoothed(sj.BlackBox(function), None, 0.25, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "shared"},
        {"sampler": "reference"},
        {"sampler": "shared", "feature_scale": [1, 0, 2, 1]},
        *({"sampler": "shared", "noise": noise} for noise in ("discrete", "uniform", "laplace")),
    ],
    ids=str,
)
def test_it_gets_the_votes_of_the_same_model_in_jax(options):
    expected = sj.Smoothed(linear, W, 0.25, **options).sample_votes(KEY, X, 100)
    assert ((expected > 10) & (expected < 90)).any()
    for function in (lambda x: x @ W, lambda x: (x @ W).argmax(1)):
        for batch_size in (None, 7):
            found = smoothed(function, batch_size=batch_size, **options).sample_votes(KEY, X, 100)
            assert np.abs(found - expected).sum() <= 2  # Rounding may move a vote.


def test_its_radii_are_the_true_ones_with_and_without_early_stopping():
    g, x = smoothed(lambda x: x[:, 0] > 0), np.float32([[-0.3], [0.1], [0.6]])
    cert = g.certify(KEY, x, n=20_000)
    assert cert.prediction.tolist() == [0, 1, 1]
    np.testing.assert_allclose(cert.radius, np.abs(x[:, 0]) - 0.02, atol=0.02)
    assert g.certify_radii(KEY, x, [0.25, 0.5]).radius.tolist() == [0.25, 0, 0.5]


def test_a_class_may_first_turn_up_late():
    counts = smoothed(lambda x: 7 * (x[:, 0] > 0.9), batch_size=64).sample_votes(
        KEY, [[0.0]], 30_000
    )
    assert counts.shape == (1, 8)
    assert 0 < counts[0, 7] == 30_000 - counts[0, 0]


def test_nan_scores_vote_for_no_class():
    with pytest.warns(sj.SmoothjaxWarning, match="NaN"):
        counts = smoothed(lambda x: np.where(x > 0, x, np.nan)).sample_votes(KEY, [[0.0, 9.0]], 400)
    assert 150 < counts.sum() < 250


def test_it_may_write_into_its_input_and_reuse_its_output():
    buffer = np.zeros((10_000, 3), np.float32)

    def rude(x):
        buffer[: len(x)] = x @ W
        x[:] = 0
        return buffer[: len(x)]

    x, polite = X.copy(), smoothed(lambda x: x @ W).sample_votes(KEY, X, 50)
    np.testing.assert_array_equal(smoothed(rude, batch_size=20).sample_votes(KEY, x, 50), polite)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ W + RNG.normal(size=(len(x), 3)), "not repeatable"),
        (lambda x: RNG.integers(0, 3, len(x)), "not repeatable"),
        (lambda x: (x - x.mean(0)) @ W, "other rows of its batch"),
        (lambda x: ((x - x.mean(0)) @ W).argmax(1), "other rows of its batch"),
        (lambda x: np.c_[(x - x.mean(0)) @ W, np.full(len(x), -1e9)], "other rows of its batch"),
        (lambda x: np.arange(len(x)) % 2, "position"),
        (lambda x: np.zeros((len(x), 2 + len(x) % 2)), "changed its shape"),
        (lambda x: (x @ W)[:1], r"\(batch, classes\)"),
        (lambda x: x[:, 0], "single logit"),
        (lambda x: np.sign(x[:, 0] - 0.5).astype(int), "returned the class -1"),
        (lambda x: np.array(["cat"] * len(x)), "scores or class numbers"),
        (lambda x: x @ W.T, r"fails on a batch of shape \(\d+, 4\), with ValueError"),
    ],
)
def test_a_model_that_cannot_be_certified_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        smoothed(function).predict(KEY, X, 20)


def test_what_needs_weights_or_gradients_says_so():
    box, y = sj.BlackBox(lambda x: x @ W), np.zeros(len(X), int)
    for level in (0.1, "2%"):
        with pytest.raises(ValueError, match="black box.*weight noise"):
            sj.Smoothed(box, None, 0.25, level)
    g = sj.Smoothed(box, None, 0.25)
    for call in (
        lambda: jax.jit(lambda x: g.predict(KEY, x, 20))(X),
        lambda: g.logits(KEY, X),
        lambda: sj.attack(KEY, box, None, X, y, 0.1, sigma=0.25),
        lambda: sj.training.attack_base(KEY, box, None, X, y, 0.1),
        lambda: sj.train(KEY, box, (X, y), sj.training.Recipe(0.25)),
    ):
        with pytest.raises(TypeError, match="black box.*no gradients"):
            call()
    for function in (lambda x: x @ W, lambda _, x: np.asarray(x) @ W):
        with pytest.raises(ValueError, match="BlackBox"):
            sj.predict(KEY, function, None, X, 0.25, n=20)


@pytest.mark.parametrize("options", [{}, {"radii": [0.05, 0.1]}], ids=str)
def test_a_model_that_raises_loses_no_votes(options, tmp_path):
    answered, allowed = [], [np.inf]

    def service(x):
        if len(answered) >= allowed[0]:
            raise ConnectionError("The service is down.")
        answered.append(len(x))
        return x @ W

    def run(name):
        data, box = (X, (X @ W).argmax(1)), sj.BlackBox(service)
        more = {"sigma": 0.25, "n": 300, "batch_size": 1000} | options
        return sj.certify_dataset(KEY, box, None, data, tmp_path / name, **more)

    run("whole.tsv")
    needed, calls = sum(answered), len(answered)
    answered.clear()
    run("whole.tsv")
    probing = sum(answered)
    answered.clear()
    allowed[0] = calls - 3
    with pytest.raises(ConnectionError):
        run("log.tsv")
    allowed[0] = np.inf
    assert run("log.tsv").finished
    assert sum(answered) == needed + probing
    assert rows_without_time(tmp_path / "log.tsv") == rows_without_time(tmp_path / "whole.tsv")


def test_a_log_knows_a_forest_that_was_fitted_anew(tmp_path):
    y = (X @ W).argmax(1)

    def run(seed):
        forest = RandomForestClassifier(5, random_state=seed).fit(X, y)
        return sj.certify_dataset(KEY, forest, None, (X, y), tmp_path / "log", sigma=0.05, n=100)

    assert run(0)["correct"].mean() > 0.7
    assert run(0).finished
    with pytest.raises(ValueError, match="cannot resume.*model_sha256"):
        run(1)


@pytest.mark.parametrize(
    ("labels", "numbers"), [((0, 1), [0, 1]), ((3, 7), [3, 7]), ((-1, 1), [0, 1]), ("yn", [1, 0])]
)
def test_an_estimators_classes(labels, numbers):
    estimator = LogisticRegression().fit([[-1], [1]], list(labels))
    g = sj.Smoothed(estimator, None, 0.5)
    estimator.coef_ *= -1  # The Smoothed keeps the model as it found it.
    cert = g.certify(KEY, [[-0.8], [0.8]], n=5000)
    assert cert.prediction.tolist() == numbers
    np.testing.assert_allclose(cert.radius, 0.75, atol=0.05)


def test_an_estimator_that_was_not_fitted():
    with pytest.raises(ValueError, match="not fitted"):
        sj.predict(KEY, LogisticRegression(), None, X, 0.25, n=20)


def test_a_dataframes_columns_go_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(frame, frame["a"] > 0.5)
    g = sj.Smoothed(pipeline, None, 0.1)
    expected = g.sample_votes(KEY, X, 50)
    np.testing.assert_array_equal(
        g.sample_votes(KEY, frame[list("dcba")].assign(e="x"), 50), expected
    )
    with pytest.raises(ValueError, match="lacks the column b"):
        g.predict(KEY, frame[list("acd")], 50)


def test_a_pipeline_with_text_certifies_a_table_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    age, port = RNG.uniform(0, 80, 200), RNG.choice(["Cork", "Hull"], 200)
    fate = np.where(age + 40 * (port == "Cork") > 60, "lost", "saved")
    frame = pd.DataFrame({"Ticket": age * 3, "Home Port": port, "Age": age, "label": fate})
    frame.to_csv("ship.csv", index=False)
    encoder = make_column_transformer((OneHotEncoder(), ["Home Port"]), remainder="passthrough")
    encoder.set_params(transformer_weights={"onehotencoder": 20})
    pipeline = make_pipeline(encoder, LogisticRegression(max_iter=1000))
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(pipeline.fit(frame[["Age", "Home Port"]], fate)))
    code = """
        import pickle, pathlib
        def load():
            return pickle.loads(pathlib.Path("m.pkl").read_bytes())
    """
    (tmp_path / "ship_model.py").write_text(textwrap.dedent(code))
    assert "module:factory" in refused("certify", "ship.csv", "m.pkl", 1, "log.tsv")
    distance = np.abs(age + 40 * (port == "Cork") - 60)
    for sigma, more in ((5, ()), (0.2, ("--standardize",))):
        ok(
            "certify",
            "ship.csv",
            "ship_model:load",
            sigma,
            sigma,
            "--N",
            1000,
            "--split",
            "all",
            *more,
        )
        log = sj.results.read_log(str(sigma))
        radius = log["radius"] * (age.std() if more else 1)
        assert log["correct"][distance > 2].all()
        assert (radius < distance + 1).all()
        assert (radius > np.minimum(distance, 8) - 3).all()
        assert log.meta["fixed_features"] == ["home_port"]


def save_onnx(path, shape, weights):
    """A linear model of the flattened input."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["rows"]),
        helper.make_node("MatMul", ["rows", "w"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [shape[0], weights.shape[1]])
    graph = helper.make_graph(nodes, "linear", [x], [y], [numpy_helper.from_array(weights, "w")])
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    return path


@pytest.mark.parametrize(
    "shape",
    [("n", 3, 4, 5), (1, 3, 4, 5), (4, 3, 4, 5), ("n", 3, "h", "w"), ("n", 4, 5, 3)],
    ids=str,
)
def test_an_onnx_file_gets_its_images_in_its_own_layout(shape, tmp_path):
    weights, x = RNG.normal(size=(60, 3)).astype(np.float32), RNG.random((5, 4, 5, 3), np.float32)
    model, params, info = sj.load_model(save_onnx(tmp_path / "m.onnx", shape, weights))
    order = (0, 3, 1, 2) if shape[1] == 3 else (0, 1, 2, 3)
    expected = smoothed(lambda x: x.transpose(order).reshape(len(x), -1) @ weights)
    found = sj.sample_votes(KEY, model, params, x, 0.25, n=30)
    np.testing.assert_array_equal(found, expected.sample_votes(KEY, x, 30))
    assert info["input_shape"] == (None if "h" in shape else [4, 5, 3])


def test_an_onnx_file_on_the_command_line(trained, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = LogisticRegression(fit_intercept=False, max_iter=500)
    weights = fitted.fit(digits[0].x.reshape(-1, 64), digits[0].labels).coef_.T.astype(np.float32)
    save_onnx("m.onnx", ("n", 1, 8, 8), weights)
    command = "certify", "digits", "m.onnx", 0.1, "log.tsv", "--N", 100
    assert "black box" in refused(*command, "--weight-sigma", "2%")
    ok(*command)
    assert json.loads(ok("report", "log.tsv", "--json").stdout)[0]["accuracy"] > 0.85
    assert "no gradients" in refused("attack", "digits", "m.onnx", "--epsilon", 0.1)
    save_onnx("m.onnx", ("n", 1, 8, 8), weights * np.float32(1.0001))
    assert "model_sha256" in refused(*command)
    (tmp_path / "m.onnx").write_text("not a graph")
    assert "not an ONNX model" in refused(*command)
