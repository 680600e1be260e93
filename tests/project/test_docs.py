"""The examples in the manual run, in the order of their page, and their loops run in parallel."""

import re

import pytest

from liftgpu.decorated.function import decorated
from tests.support.harness import ROOT

PAGES = [
    "architecture.md",
    "coming-from.md",
    "dicts.md",
    "groups.md",
    "guide.md",
    "iterators.md",
    "libraries.md",
    "pandas.md",
    "queues.md",
    "random.md",
    "recursion.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of(page, monkeypatch):
    monkeypatch.setenv("LIFTGPU_DEVICE", "cpu")
    names = {"__name__": "__main__"}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text()):
        exec(example, names)
    reports = [x.last_report for x in names.values() if decorated(x)]
    assert reports
    for report in reports:
        assert {(loop.device, loop.parallel) for loop in report.loops} == {("cpu", True)}, report
