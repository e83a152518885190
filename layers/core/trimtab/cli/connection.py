"""The options that name a stack, and the way in to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from trimtab.cli.output import BadInput, Failure, warn
from trimtab.model.codec import CorruptError, NewerFormatError
from trimtab.ports import PortError, Ports, Snapshot

if TYPE_CHECKING:
    from trimtab.aws.clients import Clients
    from trimtab.aws.runtime.stack import Stack


@dataclass(frozen=True, slots=True)
class StackChoice:
    name: str
    profile: str | None
    region: str | None


@dataclass(frozen=True, slots=True)
class Connection:
    stack: "Stack"
    clients: "Clients"
    ports: Ports

    def load(self, fleet: str) -> Snapshot:
        snapshot = self.ports.store.load(fleet)
        if snapshot is None:
            raise self.unknown(fleet)
        return snapshot

    def unknown(self, fleet: str) -> BadInput:
        names = ", ".join(sorted(self.ports.store.fleets()))
        fix = f"it has {names}" if names else "create one with `trimtab apply FILE`"
        return BadInput(f"stack {self.stack.name} has no fleet named {fleet}; {fix}")


def stack_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds --stack, --profile and --region, and passes them on as `choice`."""

    @click.option(
        "--stack",
        metavar="NAME",
        envvar="TRIMTAB_STACK",
        default="trimtab",
        show_default=True,
        show_envvar=True,
        help="The CloudFormation stack.",
    )
    @click.option("--profile", metavar="NAME", help="The AWS profile.")
    @click.option("--region", metavar="NAME", help="The AWS region, if not the profile's.")
    @wraps(function)
    def with_choice(stack: str, profile: str | None, region: str | None, **arguments: Any) -> None:
        function(choice=StackChoice(stack, profile, region), **arguments)

    return with_choice


@contextmanager
def connect(choice: StackChoice) -> Iterator[Connection]:
    """`sign_in`, and find the stack."""
    from trimtab.aws.runtime.stack import find_stack
    from trimtab.wiring import Settings, build_ports

    with sign_in(choice) as clients:
        stack = find_stack(clients, choice.name)
        settings = Settings(
            stack=stack.name,
            table=stack.table,
            queue_url=stack.queue_url,
            probe_function=stack.probe_function,
            state_machine=stack.state_machine,
        )
        yield Connection(stack, clients, build_ports(settings, clients.session))


@contextmanager
def sign_in(choice: StackChoice) -> Iterator["Clients"]:
    """Within the block, whatever goes wrong with AWS ends the command with one line."""
    # Imported here, so that help and a file's errors do not wait for boto3.
    import boto3
    from botocore.exceptions import BotoCoreError, InvalidRegionError, ProfileNotFound
    from botocore.utils import validate_region_name

    from trimtab.aws.clients import Clients

    try:
        session = boto3.Session(profile_name=choice.profile, region_name=choice.region)
        if not session.region_name:
            raise BadInput("no AWS region is set; pass --region, or set AWS_DEFAULT_REGION")
        validate_region_name(session.region_name)
        if session.get_credentials() is None:
            raise Failure("no AWS credentials were found; pass --profile, or run `aws configure`")
        yield Clients(session)
    except ProfileNotFound as error:
        raise BadInput(f"{error}; `aws configure list-profiles` lists yours") from error
    except InvalidRegionError as error:
        raise BadInput(f"{session.region_name!r} is not a region; write it like us-east-1") from error
    except CorruptError as error:
        raise Failure("a stored item cannot be read; restore the table from a point in time") from error
    except (PortError, BotoCoreError, NewerFormatError) as error:
        raise Failure(str(error)) from error


def fail_on_failures(reply: Mapping[str, Any]) -> None:
    if failures := reply.get("failures"):
        raise Failure("\n  ".join(["these actions failed, and the next tick will repeat them:", *failures]))


def tick_soon(connection: Connection, fleet: str) -> Mapping[str, Any] | None:
    """Spare a change the wait for the schedule. The change stands whether or not this works."""
    from trimtab.aws.runtime.stack import invoke_tick

    try:
        reply = invoke_tick(connection.clients, connection.stack, fleet)
    except PortError as error:
        warn(f"the change is stored, and waits for the next scheduled tick: {error}")
        return None
    for failure in reply.get("failures") or ():
        warn(failure)
    return reply
