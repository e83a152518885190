"""The first release's code, taken from this repository's history."""

import io
import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.deploy.processes import ROOT, run

COMMIT = "2fbf1860dba8d032550a159c9e9b551ffcc7b042"
_NEEDED = ("template.yaml", "functions", "infra", "layers")
# The checkout is installed too, so the program makes sure that it is the release which it runs.
_MAIN = """\
import sys
sys.path.insert(0, {package!r})
from trimtab.cli import main
assert main.__file__.startswith({package!r}), main.__file__
main.main()
"""


def unpack(folder, wheels):
    """Returns the command that runs its `trimtab`. The test is skipped if the history lacks the release."""
    git = ["git", "-C", ROOT]
    if not shutil.which("git") or subprocess.call(
        [*git, "cat-file", "-e", COMMIT], stderr=subprocess.DEVNULL
    ):
        pytest.skip(
            f"the upgrade was not tested, because git cannot find commit {COMMIT[:7]} here; "
            "use a full clone, or run `git fetch --unshallow`"
        )
    archive = subprocess.check_output([*git, "archive", "--format=zip", COMMIT, *_NEEDED])
    ZipFile(io.BytesIO(archive)).extractall(folder)
    layer = folder / "layers/core"
    if (layer / "requirements.txt").read_text() != (ROOT / "layers/core/requirements.txt").read_text():
        run(["make", "-C", layer, "wheels", f"WHEELS_DIR={wheels}", f"PYTHON={sys.executable}"], os.environ)
    return sys.executable, "-c", _MAIN.format(package=str(layer))
