"""The Python code blocks of the README and the docs."""

import re

import pytest

from svae.paths import ROOT

EXAMPLES = [
    code
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for code in re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_example_runs(code):
    namespace = {}
    exec(code, namespace)
    assert namespace["model"].encode("It works.").shape == (1, 300)
