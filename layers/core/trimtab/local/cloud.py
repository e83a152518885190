"""The whole local cloud: AWS, the stack, a server on every machine, and a balancer."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from string import Template
from typing import Self
from unittest.mock import patch

from trimtab import wiring
from trimtab.aws.admin.preflight import resolve
from trimtab.aws.clients import Clients
from trimtab.files.fleet_file import parse_fleet
from trimtab.local.addresses import check_addresses
from trimtab.local.aws import STACK, LocalAws
from trimtab.local.background import Background
from trimtab.local.balancer import Balancer
from trimtab.local.hosts import Hosts
from trimtab.local.jobs import JobQueue
from trimtab.local.load import Crowd, Load
from trimtab.local.server import Model
from trimtab.local.stack import deploy
from trimtab.local.triggers import SOURCES
from trimtab.model.config.fleet import Fleet
from trimtab.operate.apply import apply

POLL_S = 0.05


class LocalCloud:
    def __init__(
        self, speed: float = 1.0, model: Model | None = None, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        """Every wait calls `checkpoint`, with no lock held. It may raise, to end the wait."""
        self.aws = LocalAws(speed)
        self.aws.ecs.start_s, self.aws.ecs.reaction_s = 5, 3
        self.clock = self.aws.clock
        self._model = model or Model()
        self._checkpoint = checkpoint
        self._ticking = False

    def __enter__(self) -> Self:
        check_addresses()
        with ExitStack() as exits:
            exits.enter_context(patch.object(wiring, "now", self.clock.now))
            aws = exits.enter_context(self.aws)
            self.stack = deploy(aws)
            self.ports = wiring.build_ports(wiring.Settings.from_env())
            self.hosts = Hosts(aws, self._model)
            self.balancer = Balancer(aws)
            self._background = exits.enter_context(Background())
            self._background.start(self.clock.keep_pace())
            self._background.start(self.hosts.run())
            self._background.start(self.balancer.run())
            self.wait(lambda: self.balancer.url, 60)
            self.load = Load(self.balancer.url, self.clock, self._model)
            self.jobs = JobQueue(self)
            self._close = exits.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def fill(self, fleet_file: str) -> str:
        """Put this cloud's IDs in place of $launch_template, $subnets, $target_group, $port and $reservations.

        After `balancer.split_between("large")`, there are also $listener and $large_group.
        """
        aws = self.aws
        return Template(fleet_file).safe_substitute(
            {f"{name}_group": arn for name, arn in self.balancer.named_groups.items()},
            listener=self.balancer.listener,
            launch_template=aws.launch_template,
            subnets=f"[{', '.join(aws.subnets)}]",
            target_group=self.balancer.target_group,
            port=aws.port,
            reservations=f"[{', '.join(aws.reservations.booked)}]",
        )

    def apply(self, fleet_file: str) -> Fleet:
        """Do what `trimtab apply` does. The schedule starts with the first fleet, so that it ticks at once."""
        fleet = parse_fleet(self.fill(fleet_file))
        resolved = resolve(fleet, Clients(self.aws.session), self.aws.vpc, STACK)
        apply(self.ports.store, resolved.fleet, resolved.zones, self.clock.now(), resolved.instance_types)
        self.start_ticking(resolved.fleet)
        return resolved.fleet

    def start_ticking(self, first: Fleet) -> None:
        if not self._ticking:
            self._ticking = True
            if first.demand and not first.demand.url:
                self._background.start(self.jobs.run(first.name))
            for trigger in self.stack.triggers:
                self._background.start(SOURCES[trigger.kind](self.aws, trigger.function, trigger.properties))

    def send(self, crowd: Crowd) -> None:
        self._background.start(self.load.run(crowd))

    def wait(self, condition: Callable[[], object], patience_s: float) -> bool:
        """Whether it came true within so many of the cloud's seconds. Raises if a part of the cloud broke."""
        give_up_at = self.clock.now() + patience_s
        self._checkpoint()
        while not condition():
            self._background.check()
            if self.clock.now() > give_up_at:
                return False
            time.sleep(POLL_S)
            self._checkpoint()
        return True
