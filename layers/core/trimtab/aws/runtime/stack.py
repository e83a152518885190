"""A deployed stack, as the command line sees it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, port_errors
from trimtab.aws.runtime.invoke import invoke
from trimtab.model.releases import FIRST, VERSION, in_order
from trimtab.ports import PortError

_OUTPUTS = {
    "table": "TableName",
    "queue_url": "TickQueueUrl",
    "tick_function": "TickFunctionName",
    "probe_function": "ProbeFunctionName",
    "state_machine": "DrainStateMachineArn",
    "vpc": "VpcId",
}


@dataclass(frozen=True, slots=True)
class Stack:
    name: str
    table: str
    queue_url: str
    tick_function: str
    probe_function: str
    state_machine: str
    vpc: str
    probe_security_group: str  # where health checks and scrapes come from
    version: str = VERSION

    @property
    def upgrade(self) -> str:
        """Which of the stack and this code to upgrade, if their versions differ."""
        if in_order(self.version) == in_order(VERSION):
            return ""
        both = f"stack {self.name} runs trimtab {self.version}, and this is {VERSION}"
        if in_order(self.version) > in_order(VERSION):
            return f"{both}; upgrade the command line"
        return f"{both}; upgrade the stack with `trimtab deploy --no-guided --stack {self.name}`"


def find_stack(clients: Clients, name: str) -> Stack:
    with port_errors(f"reading stack {name}"):
        try:
            described = clients.cloudformation.describe_stacks(StackName=name)["Stacks"][0]
        except ClientError as error:
            if error_code(error) != "ValidationError":
                raise
            raise PortError(
                f"there is no stack named {name} in {clients.cloudformation.meta.region_name}; "
                "deploy one with `trimtab deploy`, or check --stack, --region and --profile"
            ) from error
    outputs = {output["OutputKey"]: output["OutputValue"] for output in described.get("Outputs", [])}
    if missing := [key for key in _OUTPUTS.values() if key not in outputs]:
        raise PortError(
            f"stack {name} ({described['StackStatus']}) lacks the outputs {', '.join(missing)}; "
            "let its deployment finish, or name a trimtab stack with --stack"
        )
    # --stack may be an ARN, and replicas are tagged with the plain name.
    parts = {field: outputs[key] for field, key in _OUTPUTS.items()}
    later = {
        "probe_security_group": outputs.get("ProbeSecurityGroupId", ""),
        "version": outputs.get("Version", FIRST),
    }
    return Stack(described["StackName"], **parts, **later)


def invoke_tick(clients: Clients, stack: Stack, fleet: str, **news: object) -> Mapping[str, Any]:
    """Run a tick in the stack's own function, with its role, and return its reply."""
    payload = json.dumps({"fleet": fleet, **news}).encode()
    reply: Mapping[str, Any] = json.loads(invoke(clients, stack.tick_function, payload))
    return reply
