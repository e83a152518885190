"""Deleting the stack, which may already be half gone."""

from dataclasses import dataclass

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, port_errors


@dataclass(frozen=True, slots=True)
class Standing:
    name: str
    status: str
    reason: str
    ours: bool
    protected: bool
    read_only: bool
    vpc: str = ""

    @property
    def going(self) -> bool:
        """Its deletion has begun, so its table and functions cannot be relied on."""
        return self.status.startswith("DELETE_")


def standing(clients: Clients, name: str) -> Standing | None:
    """None if there is no such stack."""
    with port_errors(f"reading stack {name}"):
        try:
            stack = clients.cloudformation.describe_stacks(StackName=name)["Stacks"][0]
        except ClientError as error:
            if error_code(error) == "ValidationError":
                return None
            raise
    if stack["StackStatus"] == "DELETE_COMPLETE":  # it is still described when asked for by ARN
        return None
    outputs = {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", [])}
    return Standing(
        name=stack["StackName"],
        status=stack["StackStatus"],
        reason=stack.get("StackStatusReason", ""),
        ours="DrainStateMachineArn" in outputs or stack.get("Description", "").startswith("trimtab, "),
        protected=stack.get("EnableTerminationProtection", False),
        read_only=outputs.get("ReadOnly") == "true",
        vpc=outputs.get("VpcId", ""),
    )


def terminate(clients: Clients, instance: str) -> None:
    with port_errors(f"terminating {instance}"):
        clients.ec2.terminate_instances(InstanceIds=[instance])


def delete_stack(clients: Clients, name: str) -> None:
    with port_errors(f"deleting stack {name}"):
        clients.cloudformation.delete_stack(StackName=name)
