"""Run the examples in the docstrings of the public names."""

import doctest
import functools
import re
from collections import Counter

import numpy as np
import pytest

import eagercy as ec
from tests.reliability.surface import public_modules
from tests.scripts import ROOT


def with_examples():
    found = {}
    for module in public_modules():
        for name in dir(module) if not module.__name__.startswith(("eagercy.numpy", "eagercy.raw_ops")) else ():
            value = getattr(module, name)
            if callable(value) and ">>>" in (value.__doc__ or ""):
                found.setdefault(id(value), (f"{module.__name__}.{name}", value))
    return dict(found.values())


EXAMPLES = with_examples()


def failures(name, docstring):
    report = []
    test = doctest.DocTestParser().get_doctest(docstring, {"ec": ec, "np": np, "__name__": "__main__"}, name, None, 0)
    doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not failures(name, EXAMPLES[name].__doc__)


def test_a_wrong_example_fails():
    assert "Got:\n    3" in failures("wrong", ">>> ec.add(1, 2).item()\n4")


def test_the_names_that_the_manual_uses_most_have_examples():
    text = "".join(path.read_text(encoding="utf-8") for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")])
    uses = Counter(re.findall(r"\bec\.((?:[a-z]+\.)?\w+)\(", text))
    common = {name: functools.reduce(getattr, name.split("."), ec) for name, count in uses.items() if count >= 8}
    assert [name for name, value in common.items() if ">>>" not in value.__doc__] == []
    assert len(EXAMPLES) >= 100
