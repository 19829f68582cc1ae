"""Run the ```python blocks of the manual. The blocks of one page share a namespace and a fresh process."""

import re
import tempfile
import textwrap

import pytest

from tests.scripts import ROOT, run_script

BLOCK = re.compile(r"^(?P<indent> *)```python *\n(?P<code>.*?)^(?P=indent)``` *$", re.MULTILINE | re.DOTALL)


def program(markdown):
    """Join a page's blocks, each on the lines it has in the page, so that a traceback points into the page."""
    source = ""
    for block in BLOCK.finditer(markdown):
        source += "\n" * (markdown.count("\n", 0, block.start("code")) - source.count("\n"))
        source += textwrap.dedent(block["code"])
    return source


PROGRAMS = {
    page.relative_to(ROOT).as_posix(): source
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    # test_contributing.py adds that page's samples to a copy of the package.
    if page.name != "CONTRIBUTING.md" and (source := program(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"{page.replace('/', '_')}.py"
    script.write_text(PROGRAMS[page], encoding="utf-8")
    run_script(script, tmp_path)


def test_blocks_keep_their_line_numbers_and_other_languages_are_left_out():
    page = "# Title\n```python\na = 1\n```\n```py\nskipped\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert program(page).splitlines() == ["", "", "a = 1", "", "", "", "", "", "", "b = a"]


def test_a_failing_block_fails_its_page(tmp_path):
    script = tmp_path / "page.py"
    script.write_text(program("text\n```python\n1 / 0\n```\n"))
    with pytest.raises(AssertionError, match=r"(?s)line 3.*ZeroDivisionError"):
        run_script(script, tmp_path)


if __name__ == "__main__":
    # `python -m tests.test_docs` draws the tutorial's plots again.
    with tempfile.NamedTemporaryFile("w", suffix=".py", encoding="utf-8") as script:
        script.write(PROGRAMS["docs/tutorial.md"])
        script.flush()
        print(run_script(script.name, ROOT / "docs"))
