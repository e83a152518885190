"""Where a fleet's rollout stands, for scripts and for people."""

from collections import Counter
from typing import Any

from trimtab.cli.output import say, say_columns
from trimtab.model.config.compute import Ec2, EcsTasks
from trimtab.model.config.offer import Offer, version_of
from trimtab.model.state import State
from trimtab.operate.apply import can_undo
from trimtab.policy.lifecycle.versions import outdated
from trimtab.ports import Snapshot

_STAGES = {
    "settled": "no rollout is under way",
    "unknown": "the state is lost, and the next tick reads the versions from the machines' tags",
    "pending": "applied, and waiting for a tick",
    "starting": "no replica of the new version has served yet",
    "warming": "the new version is kept out of routing until it can carry the load",
    "replacing": "the new version serves, and the old one is leaving",
}


def rollout_report(snapshot: Snapshot) -> dict[str, Any]:
    fleet, state = snapshot.spec.fleet, snapshot.state or State()
    offers = {offer.key: offer for offer in (*state.rollout.offers, *fleet.offers)}
    current, stage = {offer.key for offer in fleet.offers}, _stage(snapshot)
    return {
        "stage": stage,
        "strategy": fleet.rollout.strategy,
        "halted": state.rollout.halted if stage == "halted" else None,
        "stalled": stage == "halted" and state.rollout.stalled,
        "next_step": _next_step(snapshot) if stage == "halted" else None,
        "started_at": state.rollout.started_at or None,
        "can_undo": can_undo(snapshot.spec),
        "versions": [_version(offer, state, offer.key in current) for offer in offers.values()],
    }


def _stage(snapshot: Snapshot) -> str:
    if snapshot.state is None:
        return "unknown"
    rollout, fleet = snapshot.state.rollout, snapshot.spec.fleet
    if rollout.current and {o.key for o in rollout.current} != {o.key for o in fleet.offers}:
        return "pending"
    if rollout.halted:
        return "halted"
    if not rollout.proven:
        return "starting"
    if not rollout.switched and fleet.rollout.strategy == "blue_green":
        return "warming"
    return "replacing" if outdated(rollout, snapshot.state.replicas) else "settled"


def _next_step(snapshot: Snapshot) -> str:
    undo = f", or run `trimtab rollout undo {snapshot.spec.fleet.name}`" if can_undo(snapshot.spec) else ""
    if snapshot.state and snapshot.state.rollout.stalled:
        return f"remove what holds the rollout up, and it goes on by itself{undo}"
    return (
        f"apply a corrected version{undo}; if the version is sound, an edit of `startup_timeout`, `endpoint`, "
        "`health`, `rollout`, `traffic` or the subnets tries it again"
    )


def _version(offer: Offer, state: State, current: bool) -> dict[str, Any]:
    replicas = [replica for replica in state.replicas if replica.offer == offer.key]
    return {
        "pool": offer.pool,
        "version": version_of(offer.key),
        "current": current,
        "launches": _launches(offer),
        "phases": dict(Counter(replica.phase.value for replica in replicas)),
        "held_back": sum(replica.held_back for replica in replicas),
    }


def _launches(offer: Offer) -> str:
    parts: list[str | None] = []
    if isinstance(settings := offer.settings, Ec2):
        parts = [f"{settings.launch_template}:{settings.version}", settings.instance_type]
    elif isinstance(settings, EcsTasks):
        cpu, memory = settings.cpu, settings.memory
        parts = [
            settings.task_definition,
            f"{cpu:g} vCPU" if cpu else None,
            f"{memory:g}Mi" if memory else None,
        ]
    return " ".join(filter(None, [*parts, "spot" if offer.spot else None]))


def summary(report: dict[str, Any]) -> str:
    if report["stalled"]:
        text = f"halted for now, but still trying, since {report['halted']}"
    elif report["halted"]:
        text = f"halted, since {report['halted']}; the new version is no longer launched"
    else:
        text = _STAGES[report["stage"]]
    return f"{text} (strategy {report['strategy']})"


def show_rollout(name: str, report: dict[str, Any]) -> None:
    say(f"{name}: {summary(report)}", "bold yellow" if report["halted"] else "bold")
    rows = [["Pool", "Version", "Is", "Launches", "Replicas"]]
    for each in report["versions"]:
        phases = ", ".join(f"{count} {phase}" for phase, count in each["phases"].items()) or "none"
        held = f" ({each['held_back']} held back)" if each["held_back"] else ""
        age = "current" if each["current"] else "old"
        rows.append([each["pool"], each["version"], age, each["launches"] or "-", phases + held])
    say_columns(rows)
    if step := report["next_step"]:
        say(f"{step[0].upper()}{step[1:]}.")
