"""Check the contents of an sdist and a wheel against the files that git tracks."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

MAX_WHEEL_BYTES = 5_000_000


def problems(sdist: Path, wheel: Path) -> list[str]:
    """List what is missing from the two archives, and what should not be in the wheel."""
    tracked = subprocess.check_output(["git", "ls-files", "eagercy", "setup.py"], text=True).splitlines()
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if ".dist-info/" not in name and not name.endswith("/")}

    compiled = {name for name in in_wheel if name.endswith((".so", ".pyd"))}
    modules = {name.partition(".")[0] + ".pyx" for name in compiled}
    wanted = {name for name in tracked if name.endswith((".py", ".pyi", ".pyx", "py.typed"))} - {"setup.py"}
    found = [f"the sdist lacks {name}" for name in sorted(set(tracked) - in_sdist)]
    found += [f"the wheel lacks {name}" for name in sorted(wanted - in_wheel - modules)]
    found += [f"the wheel holds {name}" for name in sorted(in_wheel - compiled - wanted)]
    found += [f"the wheel holds the source {name}" for name in sorted(in_wheel & modules)]
    if wheel.stat().st_size > MAX_WHEEL_BYTES:
        found.append(f"the wheel has {wheel.stat().st_size:,} bytes, over the limit of {MAX_WHEEL_BYTES:,}")
    return found


if __name__ == "__main__":
    sdist, wheel = map(Path, sys.argv[1:])
    sys.exit("\n".join(problems(sdist, wheel)) or None)
