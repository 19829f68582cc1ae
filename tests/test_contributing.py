"""Follow CONTRIBUTING.md in a copy of the repository.

A block that starts with a comment that holds a path is added to that file. The other blocks are run as one script.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.scripts import ROOT

BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>\w*) *\n(?P<code>.*?)^(?P=indent)``` *$", re.MULTILINE | re.DOTALL)
PATH = re.compile(r"# ([\w/]+\.pyx?)\n")
BLOCKS = list(BLOCK.finditer((ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")))
NEW_OPS = [name for block in BLOCKS for name in re.findall(r'\bRow\("(\w+)"', block["code"])]
# The project's own settings, for the named modules alone and without optimisation.
BUILD = """
import pathlib, sys
import setup
from Cython.Build import cythonize
from setuptools import Distribution

setup.FLAGS[:] = [flag.replace("-O2", "-O0") for flag in setup.FLAGS]
extensions = [setup.extension(pathlib.Path(path)) for path in sys.argv[1:]]
build = Distribution({"ext_modules": cythonize(extensions, compiler_directives=setup.DIRECTIVES)})
build.get_command_obj("build_ext").inplace = True
build.run_command("build_ext")
"""


def python(directory, *args):
    environment = os.environ | {"PYTHONPATH": str(directory), "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, *args], cwd=directory, env=environment, capture_output=True, encoding="utf-8", timeout=150
    )
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for folder in ("eagercy", "tests", "tools"):
        shutil.copytree(ROOT / folder, copy / folder)
    for name in ("pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, copy)
    (copy / "samples.py").touch()
    compiled = []
    for block in BLOCKS:
        assert block["language"] in ("python", "cython"), f"This block cannot be run:\n{block[0]}"
        code = textwrap.dedent(block["code"])
        path = found[1] if (found := PATH.match(code)) else "samples.py"
        with (copy / path).open("a", encoding="utf-8") as file:
            file.write(code)
        if block["language"] == "cython":
            compiled.append(path)
    python(copy, "-c", BUILD, *compiled)
    return copy


def test_the_samples_run(checkout):
    python(checkout, "samples.py")


def test_the_new_ops_pass_every_test_of_the_op_table(checkout):
    files = [
        str(path) for path in checkout.glob("tests/**/test_*.py") if re.search(r"\ball_rows\b", path.read_text("utf-8"))
    ]
    chosen = " or ".join([*NEW_OPS, "test_every_op_has_a_row"])
    report = python(checkout, "-m", "pytest", "-v", "-k", chosen, *files)
    assert len(NEW_OPS) >= 2
    assert all(f"test_gradients[{name}] PASSED" in report for name in NEW_OPS)


def test_the_new_ops_reach_the_list_of_ops_and_break_no_promise(checkout):
    python(checkout, "tools/write_ops_doc.py", "ops.md")
    python(checkout, "-m", "tests.reliability.surface")
    for listing in ("ops.md", "tests/reliability/surface.txt"):
        assert all(name in (checkout / listing).read_text(encoding="utf-8") for name in NEW_OPS)
