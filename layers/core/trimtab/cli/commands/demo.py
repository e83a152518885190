"""`trimtab demo`"""

import math
import os
import shlex
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

import click

from trimtab.assets import MissingAssetError
from trimtab.cli.output import BadInput, Failure, console, json_option, print_json
from trimtab.local.addresses import NoAddressesError
from trimtab.local.batch_scenarios import BATCH_SCENARIOS
from trimtab.local.isolation import NO_ACCOUNT, aws_environment, environment, is_foreign
from trimtab.local.llamacpp.preparing import BadModelError, prepared
from trimtab.local.llamacpp.scenarios import on_llama_cpp
from trimtab.local.llamacpp.server import EngineError, LlamaCpp
from trimtab.local.scenarios import SCENARIOS
from trimtab.local.script import Scenario

if TYPE_CHECKING:
    from rich.console import Console

    from trimtab.local.demo import Demo

DEFAULT_SPEED = 4.0
TOP_SPEED = 100.0
STAND_IN = "stand-in"


@click.command("demo")
@click.option("--scenario", type=click.Choice(list(SCENARIOS)), default="ec2", show_default=True)
@click.option(
    "--engine",
    type=click.Choice([STAND_IN, "llamacpp"]),
    default=STAND_IN,
    show_default=True,
    help="What the replicas run. llamacpp starts a real llama-server process for each.",
)
@click.option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A GGUF file for llama.cpp to serve.  [default: a tiny one, made on the spot]",
)
@click.option(
    "--speed",
    type=float,
    metavar="X",
    help=f"How many times faster waits pass, from 1 to {TOP_SPEED:g}.  "
    f"[default: {DEFAULT_SPEED:g}; with llama.cpp, as fast as the model allows]",
)
@click.option(
    "--keep", is_flag=True, help="Run in real time, and stay up for the other commands until Ctrl-C."
)
@json_option
def command(
    scenario: str, engine: str, model: Path | None, speed: float | None, keep: bool, as_json: bool
) -> None:
    """Watch a fleet grow and shrink on this machine, with no AWS account.

    The real handlers and state machine run on an emulator, under real HTTP load. The exit status is 1 if a
    request was cut, something leaked, or the fleet did not come back.

    \b
    Examples:
      trimtab demo --scenario ecs-service --speed 20 --json
      trimtab demo --engine llamacpp
    """
    if speed is not None and not 1 <= speed <= TOP_SPEED:
        raise BadInput(f"--speed must be from 1 to {TOP_SPEED:g}, not {speed:g}")
    if keep and speed not in (None, 1):
        raise BadInput("--keep runs in real time, because other commands share its clock; leave out --speed")
    real = engine != STAND_IN
    if model and not real:
        raise BadInput("--model is for a real engine; add --engine llamacpp")
    if real and scenario in BATCH_SCENARIOS:
        raise BadInput(f"the scenario {scenario} runs jobs, not a model server; leave out --engine")
    if SCENARIOS[scenario].writes_file and (real or keep):
        raise BadInput(f"the scenario {scenario} types its own commands; leave out --engine and --keep")
    if find_spec("moto") is None or (real and not model and find_spec("gguf") is None):
        # Not `trimtab[local]`: that name on a package index is not this project's.
        raise Failure(
            "the demo needs the `local` extra: run pip install '.[local]' in a checkout, "
            "or add [local] to the wheel or the git URL that you installed"
        )
    out = console(stderr=as_json)
    try:
        with _interruptible() as checkpoint, ExitStack() as exits:
            script, speed = SCENARIOS[scenario], 1 if keep else speed
            if real:
                llama = exits.enter_context(_llama_cpp(model, checkpoint))
                script = on_llama_cpp(script, llama)
                speed = min(speed or llama.top_speed, llama.top_speed)
            _run(script, speed or DEFAULT_SPEED, out, checkpoint, keep=keep, as_json=as_json)
    except KeyboardInterrupt:
        out.print("Stopped. The local cloud is gone.")
        raise click.exceptions.Exit(1) from None


@contextmanager
def _llama_cpp(file: Path | None, checkpoint: Callable[[], None]) -> Iterator[LlamaCpp]:
    """Also turns a server's failure, then or later, into the command's."""
    try:
        with prepared(file, checkpoint) as llama:
            yield llama
    except BadModelError as error:
        raise BadInput(f"--model: {error}") from error
    except (EngineError, NoAddressesError) as error:
        raise Failure(str(error)) from error
    except ExceptionGroup as errors:  # from the task group that runs the replicas
        if ended := errors.subgroup(EngineError):
            raise Failure(f"a replica failed: {ended.exceptions[0]}") from errors
        raise


def _run(
    scenario: Scenario,
    speed: float,
    out: "Console",
    checkpoint: Callable[[], None],
    *,
    keep: bool,
    as_json: bool,
) -> None:
    pace = "Time is real." if speed == 1 else f"Time is sped up: waits pass {speed:g} times faster."
    out.print(f"{scenario.title}.", style="bold")
    out.print(f"AWS is emulated on this machine. {pace}\n")

    with environment(NO_ACCOUNT):  # importing moto already reads the AWS profile
        from trimtab.cli.views.demo import summary, watching
        from trimtab.local.cloud import LocalCloud
        from trimtab.local.demo import Demo

    run = partial(click.get_current_context().find_root().command.main, standalone_mode=False)
    users_own = sorted(filter(is_foreign, os.environ))
    with ExitStack() as exits:
        try:
            demo = Demo(exits.enter_context(LocalCloud(speed, scenario.model, checkpoint)), scenario, run)
        except (MissingAssetError, NoAddressesError) as error:
            raise Failure(str(error)) from error
        if keep:
            directory = exits.enter_context(tempfile.TemporaryDirectory(prefix="trimtab-demo-"))
            out.print(_directions(demo, Path(directory), users_own), soft_wrap=True)
        with watching(demo, out, since_the_start=True) as show:
            report = demo.play(show)
        if as_json:
            print_json(asdict(report))
        else:
            out.print(f"\n{summary(report)}")
        if keep:
            _stay_up(demo, out)
    if report.problems:
        raise Failure("; ".join(report.problems))


def _stay_up(demo: "Demo", out: "Console") -> None:
    from trimtab.cli.views.demo import watching

    out.print("\nThe local cloud stays up until Ctrl-C.")
    try:
        with watching(demo, out) as show:
            demo.cloud.wait(lambda: show(demo.look()), math.inf)
    except KeyboardInterrupt:
        out.print("Stopping the local cloud.")


def _directions(demo: "Demo", directory: Path, users_own: list[str]) -> str:
    """Write the fleet file, and say how to reach this cloud from another shell."""
    cloud, name = demo.cloud, demo.fleet.name
    path = directory / f"{name}.yaml"
    path.write_text(cloud.fill(demo.scenario.fleet_file))
    exports = aws_environment(cloud.aws.endpoint)
    unset = sorted({"AWS_PROFILE", "AWS_SESSION_TOKEN", "TRIMTAB_STACK", *users_own} - exports.keys())
    lines = (
        f"unset {shlex.join(unset)}",
        *(f"export {key}={shlex.quote(value)}" for key, value in exports.items()),
        f"trimtab status {name}",
        f"trimtab apply {shlex.quote(str(path))}",
        f"""curl -sSN {cloud.balancer.url}/v1/completions -d '{{"prompt": "Hello", "max_tokens": 200}}'""",
    )
    return "To use it from another shell:\n" + "".join(f"  {line}\n" for line in lines)


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """Yields a function that raises KeyboardInterrupt after SIGINT or SIGTERM. A second signal ends the process.

    Raised from the handler, it could leave a lock held that the cloud's threads need, or be lost in a finalizer.
    """
    numbers = (signal.SIGINT, signal.SIGTERM)
    received: list[int] = []

    def checkpoint() -> None:
        if received:
            raise KeyboardInterrupt

    def interrupt(which: int, _: FrameType | None) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        received.append(which)

    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield checkpoint
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
