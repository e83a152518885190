"""Interruptions of Spot and of interruptible reservations: a notice, and two minutes later the instance is gone."""

import threading

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import StateReason

from trimtab.local.bus import Bus
from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION

NOTICE_S = 120
INTERRUPTIBLE = "interruptible-capacity-reservation"  # a market type
_CODE = "Server.SpotInstanceTermination"


class Interruptions:
    def __init__(self, clock: Clock, bus: Bus, lock: "threading.RLock") -> None:
        self.deadlines: dict[str, float] = {}  # of every instance that was given notice
        self.reclaimed: list[str] = []  # those that still ran when it ended
        self._clock, self._bus, self._lock = clock, bus, lock

    def interrupt(self, instance: str) -> None:
        with self._lock:
            deadline = self.deadlines.setdefault(instance, self._clock.now() + NOTICE_S)
            market = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].get_instance(instance).lifecycle
        if market == INTERRUPTIBLE:
            self._bus.reservation_interruption(instance, deadline)
        else:
            self._bus.spot_interruption(instance)

    def step(self) -> None:
        for instance, deadline in self.deadlines.items():
            backend = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
            if deadline <= self._clock.now() and backend.get_instance(instance).state == "running":
                self.reclaimed.append(instance)
                backend.terminate_instances([instance])
                if (ended := backend.get_instance(instance)).lifecycle != INTERRUPTIBLE:
                    ended.state_reason = StateReason(f"{_CODE}: Spot instance termination", _CODE)
