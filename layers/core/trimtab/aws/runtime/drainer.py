"""Drains, as Step Functions executions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, port_errors
from trimtab.model.decision import DrainOrder


@dataclass(frozen=True, slots=True)
class StepFunctionsDrainer:
    clients: Clients
    state_machine: str
    first_input: Callable[[DrainOrder], str]

    def ensure(self, order: DrainOrder) -> bool:
        states, name = self.clients.stepfunctions, execution_name(order)
        with port_errors(f"starting the drain of {order.replica}"):
            try:
                states.start_execution(
                    stateMachineArn=self.state_machine, name=name, input=self.first_input(order)
                )
            except ClientError as error:
                if error_code(error) != "ExecutionAlreadyExists":
                    raise
                # Usually it has ended, but it may be running on the input that an earlier release wrote.
                arn = f"{self.state_machine.replace(':stateMachine:', ':execution:', 1)}:{name}"
                return states.describe_execution(executionArn=arn)["status"] == "RUNNING"
        return True


def execution_name(order: DrainOrder) -> str:
    """Readable at the front, unique at the end, and within AWS's 80 characters."""
    identity = f"{order.fleet} {order.replica} {order.started_at:.6f} {order.attempt}"
    label = re.sub(r"[^A-Za-z0-9_-]", "_", f"{order.fleet}-{order.replica}")[:63]
    return f"{label}-{sha256(identity.encode()).hexdigest()[:16]}"
