"""boto3 clients, made on first use, and their errors as the ports know them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar, cast

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from trimtab.aws.deadline import check_time_for
from trimtab.aws.pacing import OverShareError, pace_call, return_unused
from trimtab.ports import PortError, ThrottledError

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_cloudformation import CloudFormationClient
    from mypy_boto3_cloudwatch import CloudWatchClient
    from mypy_boto3_dynamodb import DynamoDBClient
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ecs import ECSClient
    from mypy_boto3_elbv2 import ElasticLoadBalancingv2Client
    from mypy_boto3_lambda import LambdaClient
    from mypy_boto3_servicediscovery import ServiceDiscoveryClient
    from mypy_boto3_sqs import SQSClient
    from mypy_boto3_stepfunctions import SFNClient

_CONNECT_TIMEOUT_S = 2
_THROTTLING = frozenset(
    {
        *("Throttling", "ThrottlingException", "RequestThrottled", "TooManyRequestsException"),
        *("RequestLimitExceeded", "RequestResourceCountExceeded"),
    }
)

_Answer = TypeVar("_Answer")


class Clients:
    """One call may take over a minute with its retries, so handlers also set a `deadline`."""

    def __init__(self, session: boto3.Session) -> None:
        self.session = session
        self._made: dict[tuple[str, str | None], object] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._lock = Lock()  # clients are thread-safe, but making them is not

    def remember(self, key: Hashable, ask: Callable[[], _Answer]) -> _Answer:
        """Ask AWS only once for something that cannot change. Clients last as long as their process."""
        if key not in self._remembered:
            self._remembered[key] = ask()
        return cast("_Answer", self._remembered[key])

    def _client(
        self, service: Any, read_timeout_s: float = 5, attempts: int = 3, region: str | None = None
    ) -> object:
        with self._lock:
            if (service, region) not in self._made:
                config = Config(
                    connect_timeout=_CONNECT_TIMEOUT_S,
                    read_timeout=read_timeout_s,
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=32,
                )
                client = self.session.client(service, region_name=region, config=config)
                self._made[service, region] = client
                events, attempt_s = client.meta.events, _CONNECT_TIMEOUT_S + read_timeout_s
                events.register_first("before-send", partial(check_time_for, attempt_s))
                events.register("before-parameter-build", pace_call)
                events.register("after-call.ec2.RunInstances", return_unused)
                events.register("response-received", _note_earlier_attempts)
                for call in ("RunInstances", "StartInstances"):
                    events.register_first(f"needs-retry.ec2.{call}", _no_retry_without_capacity)
            return self._made[service, region]

    @property
    def ec2(self) -> "EC2Client":
        return cast("EC2Client", self._client("ec2", read_timeout_s=15))

    @property
    def ecs(self) -> "ECSClient":
        return cast("ECSClient", self._client("ecs", read_timeout_s=15))

    @property
    def autoscaling(self) -> "AutoScalingClient":
        return cast("AutoScalingClient", self._client("autoscaling", read_timeout_s=15))

    @property
    def servicediscovery(self) -> "ServiceDiscoveryClient":
        return cast("ServiceDiscoveryClient", self._client("servicediscovery", read_timeout_s=15))

    @property
    def cloudwatch(self) -> "CloudWatchClient":
        return cast("CloudWatchClient", self._client("cloudwatch", attempts=2))

    @property
    def elbv2(self) -> "ElasticLoadBalancingv2Client":
        return cast("ElasticLoadBalancingv2Client", self._client("elbv2"))

    @property
    def dynamodb(self) -> "DynamoDBClient":
        return cast("DynamoDBClient", self._client("dynamodb"))

    @property
    def sqs(self) -> "SQSClient":
        return cast("SQSClient", self._client("sqs"))

    @property
    def sns(self) -> Any:
        return self._client("sns", attempts=2)

    @property
    def events(self) -> Any:
        return self._client("events", attempts=2)

    @property
    def resource_groups(self) -> Any:
        return self._client("resource-groups")

    @property
    def secretsmanager(self) -> Any:
        return self._client("secretsmanager", attempts=2)

    @property
    def ssm(self) -> Any:
        return self._client("ssm", attempts=2)

    @property
    def lambda_(self) -> "LambdaClient":
        # Just over the probe's own timeout, so that Lambda says why it ended.
        return cast("LambdaClient", self._client("lambda", read_timeout_s=32, attempts=2))

    @property
    def stepfunctions(self) -> "SFNClient":
        return cast("SFNClient", self._client("stepfunctions"))

    @property
    def cloudformation(self) -> "CloudFormationClient":
        return cast("CloudFormationClient", self._client("cloudformation"))

    def pricing(self, region: str) -> Any:
        """The Price List API is served from only a few Regions, so the caller chooses one."""
        return self._client("pricing", attempts=2, region=region)


def _no_retry_without_capacity(response: Any, **_: object) -> bool | None:
    """EC2 sends this as a server error, and retries would spend the account's five launch calls on a full zone."""
    code = response[1].get("Error", {}).get("Code", "") if response else ""
    return False if code.startswith("Insufficient") else None


def _note_earlier_attempts(parsed_response: Any, context: dict[str, Any], **_: object) -> None:
    """A call whose last attempt was throttled may still have taken effect, if an earlier one timed out or failed."""
    error = (parsed_response or {}).get("Error", {})
    if error.get("Code") not in _THROTTLING:
        context["may_have_worked"] = True
    elif context.get("may_have_worked"):
        error["MayHaveWorked"] = True


def is_throttling(error: ClientError) -> bool:
    return error_code(error) in _THROTTLING


def is_rejection(error: ClientError) -> bool:
    """Whether AWS objects to something in the request, and is not just busy or broken."""
    return (
        not is_throttling(error)
        and error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400) < 500
    )


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def error_message(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Message", "")


def port_error(doing: str, error: ClientError) -> PortError:
    no_effect = is_throttling(error) and "MayHaveWorked" not in error.response["Error"]
    return (ThrottledError if no_effect else PortError)(
        f"{doing} failed: {error_code(error)}: {error_message(error)}"
    )


@contextmanager
def port_errors(doing: str) -> Iterator[None]:
    """`doing` reads like "listing the instances of chat"."""
    try:
        yield
    except ClientError as error:
        raise port_error(doing, error) from error
    except OverShareError as error:
        raise ThrottledError(str(error)) from error
    except BotoCoreError as error:
        raise PortError(f"{doing} failed: {error}") from error


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Like contextlib.suppress, for one of AWS's error codes."""
    try:
        yield
    except ClientError as error:
        if error_code(error) != code:
            raise
