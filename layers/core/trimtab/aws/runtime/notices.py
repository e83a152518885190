"""Word from AWS that an instance or a task is ending. It carries no tags, so its fleet is looked up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, port_errors
from trimtab.aws.compute.ecs import check_described, tags_of
from trimtab.aws.compute.ownership import Owner, ec2_tags, other_stack, subnets_of
from trimtab.aws.runtime.events import LONGEST_DETAIL, Event, TickRequest, is_fleet_name
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.facts import Notice
from trimtab.ports import Snapshot

SPOT_EVENTS: Mapping[str, Literal["interruption", "rebalance"]] = {
    "EC2 Spot Instance Interruption Warning": "interruption",
    "EC2 Instance Rebalance Recommendation": "rebalance",
}
RESERVATION_EVENT = "EC2 Capacity Reservation Instance Interruption Warning"
TASK_EVENT = "ECS Task State Change"
_SPOT_STOP_CODES = ("SpotInterruption", "TerminationNotice")
_RESERVATION_TAKEN_BACK = "the owner of its interruptible reservation is reclaiming the capacity"
_GROUP_TAG = "aws:autoscaling:groupName"

Tags = Mapping[str, str]


def is_notice(event: Event) -> bool:
    return event.get("detail-type") in (*SPOT_EVENTS, RESERVATION_EVENT, TASK_EVENT)


@dataclass(frozen=True, slots=True)
class Notices:
    clients: Clients
    stack: str
    scales_service: Callable[[str, str], bool]  # by cluster and service
    load: Callable[[str], Snapshot | None] = lambda _: None  # reads a fleet, to learn which VPC it is in

    def request(self, event: Event, now: float) -> TickRequest | None:
        """None unless it is about a replica of this stack."""
        detail = event["detail"]
        if what := SPOT_EVENTS.get(event["detail-type"]):
            notice = Notice(now, detail["instance-id"], what)
            fleet = self._instance_fleet(notice.replica)
        elif event["detail-type"] == RESERVATION_EVENT:
            notice = Notice(now, detail["instance-id"], "interruption", _RESERVATION_TAKEN_BACK)
            fleet = self._instance_fleet(notice.replica)
        elif detail.get("desiredStatus") == "STOPPED":
            notice = _task_notice(detail, now)
            fleet = self._task_fleet(detail)
        else:
            return None
        return TickRequest(fleet, "notice", news=notice) if fleet else None

    def _fleet(self, tags: Tags) -> str | None:
        """What was tagged by hand names no stack."""
        fleet = tags.get(FLEET_TAG)
        return fleet if is_fleet_name(fleet) and not other_stack(tags, self.stack) else None

    def _instance_fleet(self, name: str) -> str | None:
        """A group's tags speak for its members, which carry them only if they propagate."""
        with port_errors(f"looking up {name}"):
            try:
                found = self.clients.ec2.describe_instances(InstanceIds=[name])["Reservations"]
            except ClientError as error:
                if error_code(error).startswith("InvalidInstanceID."):
                    return None
                raise
            instance: Mapping[str, Any] = next((each for group in found for each in group["Instances"]), {})
            tags = ec2_tags(instance)
            if _GROUP_TAG in tags:
                groups = self.clients.autoscaling.describe_auto_scaling_groups(
                    AutoScalingGroupNames=[tags[_GROUP_TAG]]
                )
                return next((self._fleet(ec2_tags(each)) for each in groups["AutoScalingGroups"]), None)
            fleet = self._fleet(tags)
            if fleet and STACK_TAG not in tags and (snapshot := self.load(fleet)):
                owner = Owner(self.clients, self.stack, fleet, subnets_of(snapshot.spec.fleet))
                return fleet if owner.owns(instance) else None
            return fleet

    def _task_fleet(self, task: Event) -> str | None:
        """Other people's tasks may be many, and must not use up the account's ECS calls."""
        match task.get("startedBy", "").split("/"):
            case ["trimtab", fleet, stack]:
                ours = stack in (self.stack, sha256(self.stack.encode()).hexdigest())  # a long name is hashed
                return fleet if ours and is_fleet_name(fleet) else None
        cluster, (kind, _, service) = task["clusterArn"], task.get("group", "").partition(":")
        if kind != "service" or not self.scales_service(cluster, service):
            return None
        with port_errors(f"looking up service {service}"):
            found = self.clients.ecs.describe_services(cluster=cluster, services=[service], include=["TAGS"])
        check_described(f"looking up service {service}", found)
        return next((self._fleet(tags_of(each)) for each in found["services"]), None)


def _task_notice(task: Event, now: float) -> Notice:
    return Notice(
        now,
        task["taskArn"].rpartition("/")[2],
        "interruption" if task.get("stopCode") in _SPOT_STOP_CODES else "stopping",
        task.get("stoppedReason", "")[:LONGEST_DETAIL],
    )
