"""CPU from a fresh interpreter to the end of a first tick, beside importing the tick's libraries alone."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.benchmarks.metered import metered

ROOT = Path(__file__).parents[2]
ROUNDS = 15
REPLICAS = 20
# `import pydantic` alone loads next to nothing: its parts load when they are first named.
LIBRARIES = "import boto3, aws_lambda_powertools; from pydantic import BaseModel"
FIRST_TICK = """\
from functions.tick.handler import handler
assert handler({"fleet": "chat"}, None)["outcome"] == "decided"
"""
IN_LAMBDA = {"AWS_LAMBDA_FUNCTION_NAME": "tick"}
PROGRAM = """\
import time
began = time.process_time()
{}
print(1000 * (time.process_time() - began))
"""


def cpu_ms(statements, bytecode):
    environment = os.environ | IN_LAMBDA | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", PROGRAM.format(statements)]
    return float(subprocess.check_output(command, cwd=ROOT, env=environment).split()[-1])


def measure():
    with metered("ec2", REPLICAS), tempfile.TemporaryDirectory() as bytecode:
        # The first round compiles. Taking turns spreads the machine's noise over both.
        rounds = [[cpu_ms(each, bytecode) for each in (LIBRARIES, FIRST_TICK)] for _ in range(ROUNDS + 1)][1:]
    libraries, first_tick = map(median, zip(*rounds, strict=True))
    return {"import_libraries_ms": round(libraries), "first_tick_cpu_ms": round(first_tick)}


def misses(figures):
    """There is no target, because no user waits for a cold start."""
    return ()
