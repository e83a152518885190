import json
from pathlib import Path

import pytest

from tests.conftest import SHARED

VECTORS = {"committed": Path(__file__).with_name("vectors"), "full": SHARED / "vectors"}


@pytest.fixture(params=["committed", "full"] if VECTORS["full"].is_dir() else ["committed"])
def rows(request):
    """Reads a file of vectors. A test runs on the committed rows, and again on the full set where there is one."""

    def read(name, kind=None):
        lines = (VECTORS[request.param] / f"{name}.jsonl").read_text().splitlines()
        found = [row for row in map(json.loads, lines) if row.get("kind") == kind]
        assert found
        return found

    return read
