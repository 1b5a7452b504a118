"""NumPy's arrays and numbers go wherever lists and Python's numbers do."""

import numpy as np
import pytest
from support import KEY, assert_trees_equal, linear

import smoothjax as sj
from smoothjax.training import Recipe

pytestmark = pytest.mark.quick_compile
W, DATA = np.eye(2, dtype=np.float32), (np.float32([[0, 1], [1, 0]]), np.array([1, 0]))


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_logs_info_and_a_reports_radii(style, tmp_path):
    info = {"fold": np.int64(3)}
    log = sj.certify_dataset(KEY, linear, W, DATA, tmp_path / "log", sigma=0.25, n=200, info=info)
    assert log.meta["fold"] == 3
    given, plain = np.linspace(0, 0.5, 3, dtype=np.float32), [0, 0.25, 0.5]
    assert sj.results.report(log, given, format=style) == sj.results.report(
        log, plain, format=style
    )


def test_a_scans_sigmas():
    found = sj.scan(KEY, linear, W, DATA, np.array([0.5, 0.25]), examples=2, votes=4)
    assert [level.sigma for level in found.levels] == [0.25, 0.5]
    for sigmas in ([], 0.25):
        with pytest.raises(ValueError, match="sigmas must be a non-empty list"):
            sj.scan(KEY, linear, W, DATA, sigmas)


def test_class_names_and_what_else_a_model_records(tmp_path):
    names, limits = np.array(["cat", "dog"]), (W.min(), W.max())
    assert sj.data.ArraySplit(*DATA, classes=names).classes == ("cat", "dog")
    given = {"classes": names, "input_range": limits, "extra": {"score": np.float32(0.5)}}
    sj.save_model(tmp_path, linear, W, input_shape=np.array([2]), **given)
    info = sj.load_model(tmp_path, linear)[2]
    assert (info["classes"], info["input_range"], info["score"]) == (["cat", "dog"], [0, 1], 0.5)


def test_a_recipe_is_saved_and_known_again(tmp_path):
    options = {"lam": np.float32(0.3), "copies": np.int64(2)}
    recipe = Recipe(0.1, epochs=1, learning_rate=np.float32(0.1), piece_size=np.int64(2))
    recipe = recipe.replace(objective="consistency", objective_options=options)
    given = {"params": W, "out": tmp_path, "validation": np.float32(0.5)}
    first, again = (sj.train(KEY, linear, DATA, recipe, **given) for _ in range(2))
    assert_trees_equal(first.params, again.params)
