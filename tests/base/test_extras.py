import pytest

from eagercy._base.extras import require


def test_returns_the_submodule():
    assert require("json.decoder", "scipy").__name__ == "json.decoder"


@pytest.mark.parametrize("module", ["no_such_library", "no_such_library.part"])
def test_a_missing_library_names_its_extra(module):
    with pytest.raises(ImportError, match=r'no_such_library.*pip install "\.\[redis\]"'):
        require(module, "redis")


def test_a_broken_library_keeps_its_own_error(tmp_path, monkeypatch):
    (tmp_path / "half_installed.py").write_text("import its_missing_dependency\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="^No module named 'its_missing_dependency'$"):
        require("half_installed", "redis")
