"""A scenario is data: a fleet file, a set-up, and a script for the load."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trimtab.local.census import Host
from trimtab.local.jobs import Job
from trimtab.local.load import Crowd
from trimtab.local.server import Model
from trimtab.model.lifecycle import Phase

if TYPE_CHECKING:
    from trimtab.local.cloud import LocalCloud


@dataclass(frozen=True, slots=True)
class Sight:
    """The fleet and its load at one moment."""

    elapsed_s: float
    target: int | None  # in replicas; None before the first tick
    phases: Mapping[Phase, int]
    routable: int  # targets that the balancer sends requests to, or nodes that can take jobs
    in_flight: int
    running: Mapping[str, int]  # by the scenario's `kind`, as the cloud knows them
    serving: Mapping[str, int]  # those of them that are routable
    weights: Mapping[str, int]  # the listener's, by name, if it has several groups
    stopped: int = 0  # instances that are stopping or stopped

    @property
    def replicas(self) -> int:
        return sum(self.phases.values())

    def steady_at(self, count: int) -> bool:
        return self.replicas == self.phases.get(Phase.SERVING, 0) == self.routable == count

    def made_of(self, kinds: Mapping[str, int]) -> bool:
        """Just these run, and all of them serve."""
        return self.running == self.serving == kinds and self.steady_at(sum(kinds.values()))


@dataclass(frozen=True, slots=True)
class Stage:
    title: str
    crowd: Crowd
    until: Callable[[Sight], bool]
    then_s: float = 0  # how long the stage goes on after that
    patience_s: float = 1000
    begin: Callable[["LocalCloud"], None] = lambda _: None
    apply_again: bool = False  # the fleet file, after `begin`
    need: int = 0  # it is a problem if fewer replicas serve at any moment
    jobs: tuple[Job, ...] = ()  # submitted as it begins, to a fleet that scales on demand
    commands: tuple[str, ...] = ()  # what a user types after `trimtab` as it begins


def alike(_: Host) -> str:
    return "replica"


@dataclass(frozen=True, slots=True)
class Scenario:
    title: str
    fleet_file: str  # see LocalCloud.fill
    stages: tuple[Stage, ...]
    model: Model
    set_up: Callable[["LocalCloud"], None] = lambda _: None  # runs before the fleet is applied
    kind: Callable[[Host], str] = alike  # what the report counts replicas by
    # In place of `fleet_file`: a command that writes the file, and an edit of it, which says what it did.
    writes_file: tuple[str, Callable[[Path], str]] | None = None
    own_scaling: Callable[["LocalCloud"], object] = lambda _: None  # AWS's, which must end as it began
