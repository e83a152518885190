"""What the events that reach dispatch and tick are asking for."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeGuard

from trimtab.model.config.fleet import NAME_PATTERN
from trimtab.model.facts import Fact, Notice, Woken

ALARM_PREFIX = "trimtab"
LONGEST_DETAIL = 200  # it is kept in the state, once for each replica
LATEST_TIME = 1e10  # in the year 2286

Event = Mapping[str, Any]


class TickRequest(NamedTuple):
    fleet: str
    trigger: str
    due: float | None = None
    news: Fact | None = None


def scheduled_time(event: Event) -> float | None:
    """When the schedule meant to fire, if the event says."""
    try:
        return datetime.fromisoformat(event["time"]).timestamp()
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def is_from_queue(event: object) -> bool:
    match event:
        case {"Records": [{"eventSource": "aws:sqs"}, *_]}:
            return True
    return False


def slot_request(body: str) -> TickRequest:
    """Raises ValueError."""
    match _from_json(body):
        case {"fleet": fleet, "due": int(due) | float(due)} if 0 <= due < LATEST_TIME:
            return TickRequest(_fleet_name(fleet), "schedule", float(due))
    raise ValueError(f'{body[:LONGEST_DETAIL]!r} is not a slot, like {{"fleet": "chat", "due": 1800000000}}')


def tick_request(event: object, now: float) -> TickRequest | None:
    """From an alarm or a direct invoke. None for an alarm that is not firing, or that names no fleet.

    Raises ValueError for anything else.
    """
    match event:
        case {"alarmData": alarm} | {"detail-type": "CloudWatch Alarm State Change", "detail": alarm}:
            return _state_change_request(alarm, now)
        case {"Records": [{"Sns": {"Message": str(message)}}, *_]}:  # SNS delivers one at a time
            return _notification_request(message, now)
        case {"Records": _}:
            raise ValueError("the event's Records are from neither SNS nor SQS")
        case dict():
            return _direct_request(event, now)
    raise ValueError('the event is not a JSON object; send one like {"fleet": "chat"}')


def is_fleet_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and re.fullmatch(NAME_PATTERN, value) is not None


def _direct_request(event: Event, now: float) -> TickRequest:
    fleet, wake = _fleet_name(event.get("fleet")), event.get("wake", False)
    if "notice" in event or "replica" in event:
        replica = event.get("replica")
        if event.get("notice") != "stopping" or not (isinstance(replica, str) and 0 < len(replica) <= 256):
            raise ValueError(
                'write a notice like {"fleet": "chat", "replica": "i-0abc", "notice": "stopping"}'
            )
        detail = str(event.get("detail") or "")[:LONGEST_DETAIL]
        return TickRequest(fleet, "notice", news=Notice(now, replica, "stopping", detail))
    if not isinstance(wake, bool):
        raise ValueError(f"wake must be true or false (got {wake!r})")
    return TickRequest(fleet, "wake", news=Woken(now, "command")) if wake else TickRequest(fleet, "direct")


def _state_change_request(alarm: object, now: float) -> TickRequest | None:
    match alarm:
        case {"alarmName": str(name), "state": {"value": str(state)}}:
            return _alarm_request(name, state, now)
    raise ValueError("the alarm's event lacks alarmName or state.value")


def _notification_request(message: str, now: float) -> TickRequest | None:
    match _from_json(message):
        case {"AlarmName": str(name), "NewStateValue": str(state)}:
            return _alarm_request(name, state, now)
    return None  # a topic may carry other news too


def _from_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _alarm_request(name: str, state: str, now: float) -> TickRequest | None:
    prefix, _, rest = name.partition(":")
    fleet = rest.partition(":")[0]
    if state == "ALARM" and prefix == ALARM_PREFIX and is_fleet_name(fleet):
        return TickRequest(fleet, "alarm", news=Woken(now, f"alarm {name}"))
    return None


def _fleet_name(value: object) -> str:
    if is_fleet_name(value):
        return value
    raise ValueError(f'the event names no fleet (got {value!r}); send one like {{"fleet": "chat"}}')
