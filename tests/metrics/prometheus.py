"""A real Prometheus, for tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

SEARCHED = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
PROMETHEUS, PROMTOOL = (shutil.which(name, path=SEARCHED) for name in ("prometheus", "promtool"))


@contextmanager
def serving(home, samples):
    """Its URL. The samples are written beforehand, so that no test waits for a scrape."""
    if not (PROMETHEUS and PROMTOOL):
        pytest.skip("Prometheus is not installed")
    (home / "samples").write_text(samples)
    (home / "prometheus.yml").write_text("global: {}\n")
    backfill = [PROMTOOL, "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(backfill, cwd=home, check=True, capture_output=True)
    with _running(home) as url:
        yield url


@contextmanager
def scraping(home, target):
    """Its URL. It scrapes `target`, which is a host and a port, five times a second."""
    if not PROMETHEUS:
        pytest.skip("Prometheus is not installed")
    job = {"job_name": "trimtab", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
    (home / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with _running(home) as url:
        yield url


@contextmanager
def _running(home):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen([PROMETHEUS, *flags], cwd=home, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("ready to receive" in line for line in server.stderr), "Prometheus did not start"
            yield f"http://{address}"
        finally:
            server.kill()
