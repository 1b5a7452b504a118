"""The manual's examples run. `python` and `sh` blocks are executed, page by page."""

import doctest
import importlib.util
import re
import shlex

import pytest
from support import ROOT, ok, slow_but

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

BLOCK = re.compile(r'^```(python|sh)(?: title="Needs (\w+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", slow_but(PAGES, ROOT / "README.md"), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    names, missing = {"__name__": "example"}, set()
    for language, package, code in BLOCK.findall(page.read_text("utf-8")):
        if package and not importlib.util.find_spec(package):
            missing.add(package)
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line)
            assert program == "smoothjax"
            ok(*arguments)
    if missing:
        pytest.skip(f"The other examples ran, but some need {', '.join(sorted(missing))}.")


@pytest.mark.parametrize(
    "name",
    ["certify", "certify_radii", "Smoothed", "BlackBox", "top_k_radius", "relative_sigma", "train"],
)
@pytest.mark.slow
def test_docstring_examples(name):
    (example,) = (t for t in doctest.DocTestFinder(recurse=False).find(getattr(sj, name), name))
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
