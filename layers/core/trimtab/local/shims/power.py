"""Stopping and starting instances, which takes time, and fails in the ways that it does on EC2."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instances import InstanceState, StateReason
from moto.ec2.responses import EC2Response
from moto.ec2.responses.instances import InstanceResponse

from trimtab.local.clock import Clock
from trimtab.local.shims.ec2 import Launches
from trimtab.local.shims.patching import around, stepped

_CODES = {"pending": 0, "running": 16, "stopping": 64, "stopped": 80}


class _Move(NamedTuple):
    instance: Any
    ends_at: float
    to: str
    reason: str = ""  # the code of the StateReason with which a start falls back


class Transitions:
    """Set the first three attributes to change how stops and starts go. `Launches` decides which are refused."""

    def __init__(self, clock: Clock, launches: Launches, lock: "threading.RLock") -> None:
        self.stopping_s = 30.0
        self.pending_s = 5.0  # after a start
        # While this is a StateReason's code, such as Client.InternalError, starts succeed and then end in `stopped`.
        self.fall_back = ""
        self.starts: Counter[str] = Counter()  # how often each instance has been started after a stop
        self._clock, self._launches, self._lock = clock, launches, lock
        self._moves: dict[str, _Move] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        with (
            stepped(EC2Response, self.step, self._lock),
            around(InstanceResponse, "stop_instances", self._stop_instances),
            around(InstanceResponse, "start_instances", self._start_instances),
        ):
            yield

    def step(self) -> None:
        self._finish(self._clock.now())

    def settle(self) -> None:
        """Finish every stop and start now, for a test that does not want to wait."""
        with self._lock:
            self._finish(float("inf"))

    def stop(self, instance: Any) -> None:
        if instance.state == "running":
            instance.stop()
            self._begin("stopping", _Move(instance, self._clock.now() + self.stopping_s, "stopped"))

    def start(self, instance: Any) -> None:
        """Raises EC2ClientError if there is no room, quota or reserved place for it."""
        if instance.state == "stopped":
            self._launches.readmit(instance)
            instance.start()
            self.starts[instance.id] += 1
            to = "stopped" if self.fall_back else "running"
            self._begin("pending", _Move(instance, self._clock.now() + self.pending_s, to, self.fall_back))

    def _begin(self, state: str, move: _Move) -> None:
        _enter(move.instance, state)
        self._moves[move.instance.id] = move

    def _finish(self, until: float) -> None:
        for move in [move for move in self._moves.values() if move.ends_at <= until]:
            del self._moves[move.instance.id]
            if move.instance.state != "terminated":
                _enter(move.instance, move.to)
                if move.reason:
                    message = f"{move.reason}: The instance could not be started"
                    move.instance.state_reason = StateReason(message, move.reason)

    def _stop_instances(self, _: object, call: Any) -> ActionResult:
        instances = _named(call, "stopped", ("running", "stopping", "stopped"))
        for each in instances:
            if each.lifecycle == "spot":
                raise EC2ClientError("UnsupportedOperation", f"{each.id} is a one-time Spot instance.")
            if each.disable_api_stop:
                raise EC2ClientError("OperationNotPermitted", f"{each.id} has stop protection.")
        return ActionResult({"StoppingInstances": [_changed(each, self.stop) for each in instances]})

    def _start_instances(self, _: object, call: Any) -> ActionResult:
        instances = _named(call, "started", ("stopped", "pending", "running"))
        return ActionResult({"StartingInstances": [_changed(each, self.start) for each in instances]})


def _named(call: Any, done: str, allowed: tuple[str, ...]) -> list[Any]:
    """One instance that is unknown or in the wrong state fails the whole call."""
    call.error_on_dryrun()
    instances = [call.ec2_backend.get_instance(name) for name in call.params["InstanceIds"]]
    for each in instances:
        if each.state not in allowed:
            raise EC2ClientError(
                "IncorrectInstanceState", f"{each.id} is {each.state}, and cannot be {done}."
            )
    return instances


def _changed(instance: Any, change: Callable[[Any], None]) -> dict[str, Any]:
    before = {"Code": instance.state_code, "Name": instance.state}
    change(instance)
    after = {"Code": instance.state_code, "Name": instance.state}
    return {"InstanceId": instance.id, "PreviousState": before, "CurrentState": after}


def _enter(instance: Any, state: str) -> None:
    instance._state = InstanceState(state, _CODES[state])
