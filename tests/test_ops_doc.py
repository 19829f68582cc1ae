import pytest

from tests.scripts import ROOT, run_script

TOOL = ROOT / "tools" / "write_ops_doc.py"


def test_the_page_is_up_to_date(tmp_path):
    run_script(TOOL, tmp_path, "--check")


def test_a_page_that_lacks_an_op_is_stale(tmp_path):
    lines = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8").splitlines(keepends=True)
    (tmp_path / "ops.md").write_text("".join(lines[:-1]), encoding="utf-8")
    with pytest.raises(AssertionError, match="is stale"):
        run_script(TOOL, tmp_path, "--check", "ops.md")
