"""AWS's own words on why a machine ended, and on why a group has fewer machines than it wants."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

LONGEST_REASON = 400
# An Auto Scaling group keeps trying a launch that fails, and records each attempt.
_RECENT_ACTIVITY_S = 3600
# While a cause lasts, ECS repeats its event only every six hours.
_RECENT_EVENT_S = 7 * 3600
_FAILURE = re.compile("unable to|failed|unhealthy|could not|throttl|reached the limit|timed out", re.I)
_ABOUT_SCALE_IN = re.compile("scale in|unable to stop|deregister", re.I)
_FAILED_STOP_CODES = ("TaskFailedToStart", "EssentialContainerExited")

Described = Mapping[str, Any]


def instance_reason(instance: Described) -> str:
    state = instance.get("StateReason", {})
    return _brief(state.get("Message") or state.get("Code") or instance.get("StateTransitionReason", ""))


def task_reason(task: Described) -> str:
    """Return the task's `stoppedReason`, followed by what became of each container that failed."""
    stopped = task.get("stoppedReason", "")
    endings = (_container_ending(each, stopped) for each in task.get("containers", ()))
    return _brief("; ".join(filter(None, (stopped, *endings))))


def launch_failure(activities: Iterable[Described], now: float) -> str:
    """Return why a group's latest launch failed, unless one has succeeded since. AWS lists the newest first."""
    for activity in activities:
        if not activity.get("Description", "Launching").startswith("Launching"):
            continue
        status, at = activity["StatusCode"], activity.get("EndTime") or activity["StartTime"]
        if status in ("Failed", "Cancelled") and now - at.timestamp() <= _RECENT_ACTIVITY_S:
            return _brief(activity.get("StatusMessage") or f"{status}: {activity['Cause']}")
        if status == "Successful":
            break
    return ""


def service_failure(service: Described, tasks: Sequence[Described], now: float) -> str:
    """Return the latest failure since the service was last in a steady state.

    A task that fails to start or crashes may cause no event, so the stopped tasks are read too.
    """
    since, failures = now - _RECENT_EVENT_S, []
    for event in service.get("events", ()):
        at, message = _seconds(event, "createdAt", now), event.get("message", "")
        # The parentheses hold names, and a service may well be named "failed-jobs".
        words = re.sub(r"\([^()]*\)", "", message)
        if "has reached a steady state" in words:
            since = max(since, at)
            break  # the newest event comes first
        if _FAILURE.search(words) and not _ABOUT_SCALE_IN.search(words):
            failures.append((at, message))
    crashed = (task for task in tasks if task.get("stopCode") in _FAILED_STOP_CODES)
    failures += [(_seconds(task, "stoppedAt", now), task_reason(task)) for task in crashed]
    recent = [failure for failure in failures if failure[0] >= since]
    return _brief(max(recent, key=lambda failure: failure[0])[1]) if recent else ""


def _container_ending(container: Described, stopped_reason: str) -> str:
    code, reason = container.get("exitCode"), container.get("reason", "")
    parts = [f"exit code {code}"] if code else []
    parts += [reason] if reason and reason not in stopped_reason else []
    return f"container {container.get('name', '')}: {', '.join(parts)}" if parts else ""


def _seconds(described: Described, key: str, default: float) -> float:
    return float(described[key].timestamp()) if key in described else default


def _brief(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= LONGEST_REASON else f"{text[: LONGEST_REASON - 3]}..."
