"""The options that name a stack, and the way in to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

import click

from trimtab.cli.output import BadInput, Failure, warn
from trimtab.manage.deployment import Deployment
from trimtab.model.codec import CorruptError, NewerFormatError
from trimtab.model.releases import VERSION, in_order
from trimtab.ports import PortError, Snapshot

if TYPE_CHECKING:
    from trimtab.aws.clients import Clients


@dataclass(frozen=True, slots=True)
class StackChoice:
    name: str
    profile: str | None
    region: str | None


@dataclass(frozen=True, slots=True)
class Connection(Deployment):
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
    with sign_in(choice) as clients:
        connection = Connection.find(clients, choice.name)
        if in_order(connection.stack.version) > in_order(VERSION):
            warn(f"{connection.stack.upgrade}, or a change may drop what the newer release has stored")
        yield connection.signed_by(cache(partial(_author, connection)))


def caller(connection: Connection) -> str:
    """Such as user/ana, or assumed-role/Admin/ana."""
    from trimtab.aws.clients import port_errors  # here, so that help does not wait for boto3

    with port_errors("finding out who you are"):
        arn: str = connection.clients.session.client("sts").get_caller_identity()["Arn"]
    return arn.split(":", 5)[-1]


def _author(connection: Connection) -> str:
    """A change goes ahead even if STS cannot be reached."""
    with suppress(PortError):
        return caller(connection)
    return ""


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
    return connection.tick_soon(fleet, warn)
