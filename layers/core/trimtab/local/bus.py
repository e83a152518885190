"""The default event bus, on which AWS's own services announce things."""

import uuid
from collections import deque
from datetime import UTC, datetime
from typing import Any

from moto.core.models import DEFAULT_ACCOUNT_ID

from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION

Event = dict[str, Any]


class Bus:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._inboxes: list[deque[Event]] = []

    def subscribe(self) -> deque[Event]:
        """Every later event is appended to it."""
        self._inboxes.append(inbox := deque[Event]())
        return inbox

    def publish(self, source: str, detail_type: str, detail: dict[str, Any], *resources: str) -> None:
        event = {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": detail_type,
            "source": source,
            "account": DEFAULT_ACCOUNT_ID,
            "time": _timestamp(self._clock.now()),
            "region": REGION,
            "resources": list(resources),
            "detail": detail,
        }
        for inbox in self._inboxes:
            inbox.append(event)

    def spot_interruption(self, instance: str) -> None:
        """Only the warning: the instance runs on."""
        detail = {"instance-id": instance, "instance-action": "terminate"}
        self.publish("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)

    def reservation_interruption(self, instance: str, ends_at: float) -> None:
        """Only the warning that the owner of an interruptible reservation is taking it back."""
        detail = {
            "instance-id": instance,
            "instance-action": "terminate",
            "instance-termination-time": _timestamp(ends_at),
        }
        self.publish("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", detail)

    def rebalance_advice(self, instance: str) -> None:
        self.publish("aws.ec2", "EC2 Instance Rebalance Recommendation", {"instance-id": instance})

    def alarm(self, name: str, state: str = "ALARM") -> None:
        detail = {"alarmName": name, "state": {"value": state}}
        self.publish("aws.cloudwatch", "CloudWatch Alarm State Change", detail)


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
