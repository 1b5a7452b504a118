"""The manual's examples run. `python` and `sh` blocks are executed, page by page."""

import doctest
import re
import shlex

import pytest
from support import ROOT, ok

from smoothjax.smoothing import certify

pytestmark = pytest.mark.quick_compile

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line)
            assert program == "smoothjax"
            ok(*arguments)


def test_docstring_examples():
    failed, attempted = doctest.testmod(certify)
    assert attempted > failed == 0
