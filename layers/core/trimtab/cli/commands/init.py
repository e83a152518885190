"""`trimtab init`."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
import yaml

from trimtab.cli.connection import StackChoice, sign_in, stack_options
from trimtab.cli.output import BadInput, json_option, print_json, say
from trimtab.files.fleet_file import FleetFileError, parse_fleet
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.fleet import MOST_REPLICAS, NAME_PATTERN, DrainRules
from trimtab.model.config.presets import PRESETS, Preset
from trimtab.model.config.units import format_duration

if TYPE_CHECKING:
    from trimtab.aws.admin.discovery import Existing

# The first pattern that a container's image or command matches names its server. Those that wrap another come first.
_PRESETS_BY_PATTERN = {
    r"nvcr\.io/nim/|\bnim\b": "nim",
    r"trtllm-serve": "trtllm",
    r"triton": "triton",
    r"tensorrt-llm/release": "trtllm",
    r"ray-llm|rayproject/|\bserve run\b": "ray-vllm",
    r"lmdeploy": "lmdeploy",
    r"sglang": "sglang",
    r"text-generation-(inference|launcher)|\btgi\b": "tgi",
    r"llama[._-]?cpp|llama-server": "llamacpp",
    r"vllm": "vllm",
}


@click.command("init")
@click.option("--from-ecs", "service", metavar="CLUSTER/SERVICE", help="An ECS service.")
@click.option("--from-asg", "group", metavar="NAME", help="An Auto Scaling group.")
@click.option("--launch-template", "template", metavar="ID", help="A template to launch instances from.")
@click.option("--name", help="The fleet's name, if not that of what it is made from.")
@click.option("-o", "--output", metavar="FILE", help="Where to write; - prints it.  [default: NAME.yaml]")
@click.option("--force", is_flag=True, help="Overwrite the file if it exists.")
@stack_options
@json_option
def command(
    service: str | None,
    group: str | None,
    template: str | None,
    name: str | None,
    output: str | None,
    force: bool,
    choice: StackChoice,
    as_json: bool,
) -> None:
    """Write a fleet file from what is in your account. It changes nothing in AWS.

    \b
    Example:
      trimtab init --from-ecs models/chat
    """
    if sum(map(bool, (service, group, template))) != 1:
        raise BadInput("give one of --from-ecs CLUSTER/SERVICE, --from-asg NAME or --launch-template ID")
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"{name!r} cannot name a fleet; use up to 40 letters, digits, - and _")
    found = _look_up(choice, service, group, template or "")
    name = name or re.sub(r"[^A-Za-z0-9_-]+", "-", found.name).strip("-_")[:40] or "fleet"
    text, output = "\n".join(_lines(name, found)) + "\n", output or f"{name}.yaml"
    try:
        parse_fleet(text, output)
    except FleetFileError as error:
        raise BadInput(f"what was found does not make a valid fleet:\n{error}") from error
    if output != "-":
        _write(output, text, force)
    if as_json:
        print_json({"fleet": name, "file": None if output == "-" else output, "text": text})
    elif output == "-":
        click.echo(text, nl=False)
    else:
        say(f"Wrote {output}. Check the lines marked `guess`, then run `trimtab apply {output}`.")


def _look_up(choice: StackChoice, service: str | None, group: str | None, template: str) -> "Existing":
    from trimtab.aws.admin import discovery
    from trimtab.aws.runtime.stack import find_stack

    parts = (service or "").split(":service/")[-1].split("/")  # a service's ARN ends the same way
    if service and (len(parts) != 2 or not all(parts)):
        raise BadInput(f"--from-ecs {service!r} must be CLUSTER/SERVICE, like models/chat")
    with sign_in(choice) as clients:
        if service:
            return discovery.from_service(clients, *parts)
        if group:
            return discovery.from_group(clients, group)
        found = discovery.from_launch_template(clients, template)
        if found.settings["subnets"]:
            return found
        subnets = discovery.a_subnet_per_zone(clients, find_stack(clients, choice.name).vpc)
        return replace(found, settings={**found.settings, "subnets": subnets})


def _lines(name: str, found: "Existing") -> Iterator[str]:
    yield f"name: {_text(name)}"
    if found.kind == "ec2":
        yield "mode: active  # `trimtab apply` launches replicas at once"
    else:
        yield "mode: shadow  # decides and records, and changes nothing until `trimtab takeover`"
    yield from _size(found)
    yield from ("compute:", f"  {found.kind}:")
    for key, value in found.settings.items():
        yield f"    {key}: {_text(value)}" + ("  # guess" if key == "subnets" else "")
    if found.delay_s is None:
        yield "# traffic: {target_group: ARN}  # for trimtab to register replicas with a load balancer"
    preset = next(
        (name for pattern, name in _PRESETS_BY_PATTERN.items() if re.search(pattern, found.images, re.I)),
        "vllm",
    )
    yield from _endpoint(found, PRESETS[preset])
    yield "signals:"
    yield f"  - scrape: {preset}  # guess: a preset, or any metric that the replicas serve"
    yield "    target: 25  # guess: the requests in flight that one replica should carry"
    if found.delay_s is not None:
        timeout = format_duration(min(found.delay_s, DrainRules().timeout))
        yield from ("drain:", f"  timeout: {timeout}  # at most the target group's deregistration delay")


def _endpoint(found: "Existing", engine: Preset) -> Iterator[str]:
    yield "endpoint:"
    yield f"  port: {found.port}" if found.port else f"  port: {Endpoint().port}  # guess"
    if found.health_path:
        yield f"  health_path: {_text(found.health_path)}"
    else:
        yield f"  health_path: {_text(engine.health_path)}  # guess: it must pass only once the model has loaded"
    if engine.metrics_path != Endpoint().metrics_path:
        yield f"  metrics_path: {_text(engine.metrics_path)}"
    if flag := re.search(r"--(?:metrics-port|metrics-export-port)[= ](\d+)", found.images):
        yield f"  metrics_port: {flag[1]}"
    elif engine.metrics_port:
        yield f"  metrics_port: {engine.metrics_port}  # guess: the server's usual port for metrics"


def _size(found: "Existing") -> Iterator[str]:
    from trimtab.aws.admin.scheduled_actions import as_schedules

    lowest, schedules = as_schedules(found.actions)
    if found.bounds:
        # The group's own bounds are only those that the last scheduled action left.
        asked = (count for each in found.actions for count in (each.floor, each.ceiling) if count)
        # A desired count, or a peak whose end is not weekly, must not become the minimum for the whole week.
        least = min([found.bounds[0], *(each.floor for each in found.actions if each.floor is not None)])
        found = replace(found, bounds=(least, max([found.bounds[1], *asked])))
    yield _replicas(found)
    if schedules:
        yield "schedules:  # from the group's scheduled actions; write ready_by for start to boot ahead of time"
    for each in schedules:
        times = (
            f"start: {_text(each.start or '')}, end: {_text(each.end)}, time_zone: {_text(each.time_zone)}"
        )
        yield f"  - {{min: {each.min}, days: {_text(each.days)}, {times}}}"
    for action in found.actions:
        unmet = found.bounds and action.floor == lowest != found.bounds[0]
        if lowest is None or not action.minutes or action.floor is None or unmet:
            yield f"# No schedule stands for the scheduled action {_text(str(action))}."


def _replicas(found: "Existing") -> str:
    least, most = found.bounds or (1, max(4, 2 * found.count))
    note = "as AWS has them" if found.bounds else "guess"
    if found.bounds and found.actions:
        note = "the widest that the group and its scheduled actions have"
    if least == 0:
        note = "AWS has min 0, for which the fleet needs a way to wake: see zero.wake_on"
    least, most = (min(max(bound, 1), MOST_REPLICAS) for bound in (least, most))
    return f"replicas: {{min: {least}, max: {most}}}  # {note}"


def _text(value: str | Sequence[str]) -> str:
    """Quoted wherever YAML might read a number, a truth value or structure."""
    if not isinstance(value, str):
        return f"[{', '.join(map(_text, value))}]"
    if re.fullmatch(r"[A-Za-z/][A-Za-z0-9_./-]+", value) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', width=math.inf).strip()


def _write(path: str, text: str, force: bool) -> None:
    try:
        with Path(path).open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise BadInput(f"{path} exists; name another with --output, or overwrite it with --force") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be written ({error.strerror}); name another with --output") from error
