"""Checks that the account still suits the fleet, and that only trimtab scales its group."""

from trimtab.aws.admin.doctor.capacity import is_about_reservations
from trimtab.aws.admin.doctor.subject import Subject, Verdict
from trimtab.aws.admin.native_scaling import native_scaling
from trimtab.aws.admin.preflight import Resolved
from trimtab.aws.admin.takeover import suspended
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.config.units import format_duration


def check_tags(subject: Subject) -> Verdict:
    name, group = subject.fleet.name, native_scaling(subject.clients, subject.fleet)
    if group is None:
        return Verdict("ok", "none is needed: replicas are tagged as they launch")
    tags = group.tags()
    for key, ours in ((FLEET_TAG, name), (STACK_TAG, subject.stack.name)):
        if tags.get(key, ours) != ours:
            return Verdict(
                "fail", f"{group.title} has {key}={tags[key]}", "run `trimtab handback` there first"
            )
    if FLEET_TAG in tags:
        return Verdict("ok", f"{group.title} has {FLEET_TAG}={name}")
    if subject.fleet.mode == "shadow":
        return Verdict("ok", "none is needed in shadow mode")
    return Verdict("fail", f"{group.title} lacks {FLEET_TAG}={name}", f"run `trimtab takeover {name}`")


def check_competing(subject: Subject) -> Verdict:
    name, group = subject.fleet.name, native_scaling(subject.clients, subject.fleet)
    if group is None:
        return Verdict("ok", "AWS has no group to scale")
    active, shadow = ", ".join(dict.fromkeys(group.active().values())), subject.fleet.mode == "shadow"
    if shadow and suspended(group):
        fix = f"run `trimtab takeover {name}` or `trimtab handback {name}`"
        return Verdict(
            "fail", "AWS's scaling is suspended and the fleet is in shadow mode: nothing scales it", fix
        )
    if suspended(group) and subject.snapshot.spec.frozen_at(subject.now):
        text = "AWS's scaling is suspended and the fleet is paused: nothing scales it"
        return Verdict("warn", text, f"run `trimtab resume {name}`")
    if not active:
        return Verdict("ok", "no scaling policy or scheduled action is active")
    if shadow:
        return Verdict("ok", f"AWS scales the group while trimtab watches: {active}")
    return Verdict("fail", f"the count is also set by {active}", f"run `trimtab takeover {name}`")


def check_delay(subject: Subject) -> Verdict:
    if not subject.fleet.target_groups:
        return Verdict("ok", "the fleet has no target group")
    if text := subject.misfits.get("drain.timeout"):
        detail, _, fix = text.partition("; ")
        return Verdict("fail", f"drain.timeout: {detail}", fix)
    if any(field.endswith("target_group") for field in subject.misfits):
        return Verdict("unchecked", "the target group has another fault", "mend that first")
    return Verdict("ok", f"it covers drain.timeout, {format_duration(subject.fleet.drain.timeout)}")


def check_account(subject: Subject) -> Verdict:
    # The deregistration delay and the reservations have checks of their own.
    fields = (each for each in subject.misfits if each != "drain.timeout" and not is_about_reservations(each))
    misfits = [f"{field}: {subject.misfits[field]}" for field in fields]
    if misfits:
        return Verdict("fail", "; ".join(misfits), "mend the account or the file, then run `trimtab apply`")
    again = subject.applied_again
    if isinstance(again, Resolved) and again.fleet.traffic != subject.fleet.traffic:
        text = "the group registers its own replicas with a router, and the stored fleet does not know that"
        return Verdict("fail", text, "run `trimtab apply` with the fleet's file again")
    return Verdict("ok", "what the file names is still there")


def check_port(subject: Subject) -> Verdict | None:
    """A port that cannot work is refused by `apply`, and so fails `check_account`."""
    again = subject.applied_again
    if isinstance(again, Resolved) and again.port_warnings:
        return Verdict("warn", "; ".join(again.port_warnings), "correct `endpoint.port`, unless it is meant")
    return None


def check_version(subject: Subject) -> Verdict | None:
    problem, _, fix = subject.stack.upgrade.partition("; ")
    return Verdict("warn", problem, fix) if problem else None
