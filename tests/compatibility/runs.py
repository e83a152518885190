"""Runs every command that has --json. Those that need no stack are here, and the rest are in `stack_runs`.

These runs also serve to capture a release, so they import trimtab by paths that the first release had.
"""

from dataclasses import replace
from unittest.mock import patch

from tests.compatibility import fleets, stack_runs
from tests.compatibility.terminal import terminal
from trimtab.local.load import NOBODY
from trimtab.local.scenarios import SCENARIOS
from trimtab.local.script import Stage
from trimtab.local.server import Model
from trimtab.sim.drill.guarantees import BrokenGuaranteeError, Guarantee
from trimtab.sim.drill.history import History


def everything():
    with terminal() as shell:
        for play in (read_files, plan, backtest, drill, demo, stack_runs.play):
            play(shell)
    return shell.printed


def read_files(shell):
    shell.run("schema")
    shell.run("deploy --dry-run")
    shell.run("probe FILE --signal jobs", file=shell.write("page.prom", "jobs 3\n"))
    for fleet in (fleets.MIXED, fleets.EVERY_SIGNAL, fleets.SERVICE, fleets.TASKS):
        shell.run("validate FILE", file=shell.write("fleet.json", fleet))


def plan(shell):
    file = shell.write("fleet.json", fleets.MIXED)
    for load in (30, 1000):
        shell.run("plan FILE --load N", file=file, n=load)
    file, demand = shell.write("fleet.json", fleets.BATCH), shell.write("demand.json", fleets.DEMAND)
    shell.run("plan FILE --demands DEMAND", file=file, demand=demand)


def backtest(shell):
    trace = shell.write("trace.csv", "time,requests\n" + "".join(f"{60 * n},30\n" for n in range(5)))
    file = shell.write("fleet.json", fleets.SPOT)
    shell.run("backtest FILE TRACE --policies trimtab,hpa", file=file, trace=trace)


def drill(shell):
    """Only a history that breaks a guarantee prints a finding, so one is made to."""
    file = shell.write("fleet.json", fleets.PLAIN)
    shell.run("drill FILE --histories 1", file=file)
    error = BrokenGuaranteeError(next(iter(Guarantee)), "on purpose")
    with patch.object(History, "run", side_effect=error):
        shell.run("drill FILE --histories 1", exits=1, file=file)


def demo(shell):
    """Every scenario prints the same report, so one stage stands in for the whole script."""
    boot = Stage("The first replica boots", NOBODY, lambda sight: sight.steady_at(1))
    with patch.dict(SCENARIOS, ec2=replace(SCENARIOS["ec2"], stages=(boot,), model=Model(boot_s=0))):
        shell.run("demo --speed 100")
