"""A deployed stack, with the clients and ports that reach it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

from trimtab.ports import PortError, Ports

if TYPE_CHECKING:
    from trimtab.aws.clients import Clients
    from trimtab.aws.runtime.stack import Stack
    from trimtab.aws.runtime.store import DynamoStore

Warn = Callable[[str], object]


@dataclass(frozen=True, slots=True)
class Deployment:
    stack: "Stack"
    clients: "Clients"
    ports: Ports

    @classmethod
    def find(cls, clients: "Clients", name: str) -> Self:
        # Imported here, so that a command's help does not wait for boto3.
        from trimtab.aws.runtime.stack import find_stack
        from trimtab.wiring import Settings, build_ports

        stack = find_stack(clients, name)
        settings = Settings(
            stack=stack.name,
            table=stack.table,
            queue_url=stack.queue_url,
            probe_function=stack.probe_function,
            state_machine=stack.state_machine,
        )
        return cls(stack, clients, build_ports(settings, clients.session))

    def signed_by(self, author: Callable[[], str]) -> Self:
        """The same deployment, which records this author in each spec that it stores."""
        store = replace(cast("DynamoStore", self.ports.store), author=author)
        return replace(self, ports=replace(self.ports, store=store))

    def tick_soon(self, fleet: str, warn: Warn) -> Mapping[str, Any] | None:
        """Spare a change the wait for the schedule. The change stands whether or not this works."""
        from trimtab.aws.runtime.stack import invoke_tick

        try:
            reply = invoke_tick(self.clients, self.stack, fleet)
        except PortError as error:
            warn(f"the change is stored, and waits for the next scheduled tick: {error}")
            return None
        for failure in reply.get("failures") or ():
            warn(failure)
        return reply
