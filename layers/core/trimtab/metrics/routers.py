"""vllm-router and SGLang's gateway as a fleet's traffic, and what is sent to whoever can reach them.

The tick imports this file, so it must not import the scraper's libraries.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, SecretStr, ValidationError

from trimtab.metrics.credentials import Headers
from trimtab.model.config.compute import Traffic
from trimtab.model.config.fleet import Fleet
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import Copies, PortError

MOST_PROBLEMS_SHOWN = 3  # problems are stored with every tick

Action = Literal["list", "register", "deregister"]


class RouterRequest(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)

    kind: Literal["routers"] = "routers"
    action: Action
    owner: str  # the stack and fleet, with which workers are labelled
    # A probe of the last release logs both ends of a request that it does not know, so these stay in the middle.
    secrets: Headers
    traffic: Traffic
    scheme: Literal["http", "https"]  # the replicas'
    targets: Sequence[Target]


class CopyReply(BaseModel):
    model_config = ConfigDict(defer_build=True)

    # For each target that the copy lists; None if it did not answer.
    healthy: Mapping[str, bool] | None = None
    problem: str = ""


class RouterReply(BaseModel):
    model_config = ConfigDict(defer_build=True)

    copies: Sequence[CopyReply]


@dataclass(frozen=True, slots=True)
class ModelRouterTraffic:
    ask: Callable[[RouterRequest], RouterReply]  # raises PortError
    bearer: Callable[[str], SecretStr]  # from an ARN to the Authorization header; raises PortError
    stack: str
    fleet: Fleet

    def copies(self, targets: Sequence[Target]) -> Copies:
        replies = self._ask("list", targets)
        lists = [reply.healthy for reply in replies if reply.healthy is not None]
        if not lists:
            raise PortError(_problems(replies))
        routes = {
            name: Route.HEALTHY if any(each.get(name) for each in lists) else Route.UNHEALTHY
            for name in sorted(set().union(*lists))
        }
        partly_routed = tuple(name for name in routes if not all(name in each for each in lists))
        return Copies(routes, partly_routed, _problems(replies))

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        copies = self.copies(targets)
        if copies.problem:
            raise PortError(copies.problem)
        return copies.routes

    def register(self, targets: Sequence[Target]) -> None:
        if problem := _problems(self._ask("register", targets)):
            raise PortError(problem)

    def deregister(self, targets: Sequence[Target]) -> None:
        if problem := _problems(self._ask("deregister", targets)):
            raise PortError(problem)

    def _ask(self, action: Action, targets: Sequence[Target]) -> Sequence[CopyReply]:
        router = self.fleet.traffic.model_router
        request = RouterRequest(
            action=action,
            owner=f"{self.stack}/{self.fleet.name}",
            secrets={"Authorization": self.bearer(router.bearer)} if router and router.bearer else {},
            traffic=self.fleet.traffic,
            scheme=self.fleet.endpoint.scheme,
            targets=[target for target in targets if target.address],
        )
        return self.ask(request).copies


def ask_probe(invoke: Callable[[bytes], bytes], request: RouterRequest) -> RouterReply:
    try:
        return RouterReply.model_validate_json(invoke(request.model_dump_json().encode()))
    except PortError as error:
        raise PortError(f"the probe failed: {error}") from error
    except ValidationError:
        raise PortError("the probe's answer is not a router's; see its log") from None


def _problems(replies: Sequence[CopyReply]) -> str:
    problems = [reply.problem for reply in replies if reply.problem]
    more = len(problems) - MOST_PROBLEMS_SHOWN
    return "; ".join(problems[:MOST_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
