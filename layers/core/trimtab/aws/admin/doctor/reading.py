"""Checks that the stack can reach and read the replicas, their metrics, their secrets and their router."""

import re

from trimtab.aws.admin.doctor.subject import Subject, Verdict
from trimtab.aws.admin.preflight.credentials import out_of_reach, reaching_credentials
from trimtab.aws.admin.reach import router_ports, try_router
from trimtab.model.config.rejection import field_name
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import CHECK_DENIED
from trimtab.ports import Copies


def check_reachable(subject: Subject) -> Verdict:
    running, healthy, endpoint = subject.running, subject.survey.healthy, subject.fleet.endpoint
    if denied := re.search(f"({CHECK_DENIED}[^;]*); ([^;]*)", subject.survey.problem):
        return Verdict("warn" if any(healthy.values()) else "fail", denied[1], denied[2])
    if not healthy:
        why = subject.survey.problem or "no replica is running"
        return Verdict("unchecked", why, "repeat this once one is")
    if not (silent := [each.id for each in running if not healthy.get(each.id)]):
        return Verdict("ok", f"the probe reached {len(running)} of {len(running)} replicas")
    return Verdict(
        "fail" if len(silent) == len(running) else "warn",
        f"{len(silent)} of {len(running)} replicas fail the probe's health check, such as {silent[0]}",
        f"unless they are still starting, allow TCP {endpoint.port} from "
        f"{subject.stack.probe_security_group} in their security group, and check `endpoint`",
    )


def check_metric(subject: Subject) -> Verdict:
    fleet, survey = subject.fleet, subject.survey
    totals = subject.records[0].observation.totals if subject.records else {}
    answers = {each.key: list(survey.readings.get(each.key, {}).values()) for each in fleet.scrapes}
    answers |= {each.key: [totals[each.key]] if each.key in totals else [] for each in fleet.totals}
    for key, readings in answers.items():
        if missing := [reading for reading in readings if reading.value is None]:
            return Verdict(
                "fail" if len(missing) == len(readings) else "warn",
                f"{key} is missing from {len(missing)} of {len(readings)} readings: {missing[0].problem}",
                "correct `signals`, or `endpoint.metrics_path`; `trimtab probe` tries a signal on a metrics page",
            )
    if unread := [key for key, readings in answers.items() if not readings]:
        return Verdict(
            "unchecked", f"nothing has read {', '.join(unread)}", "repeat this once a replica runs"
        )
    return Verdict("ok", f"read {', '.join(answers)}")


def check_secrets(subject: Subject) -> Verdict | None:
    if not (named := dict(reaching_credentials(subject.fleet))):
        return None
    for place in named:
        if text := subject.misfits.get(field_name(place)):
            detail, _, fix = text.partition("; ")
            return Verdict("fail", f"{field_name(place)}: {detail}", fix)
    seen = [record.observation for record in subject.records[:1]]
    problems = (problem for each in seen for problem in (each.survey.problem, each.routing_problem))
    failed = next((text for text in problems if any(arn in text for arn in named.values())), "")
    lacking = out_of_reach(subject.clients, subject.stack.name, subject.fleet)
    if lacking:
        # Ticks that get answers show that something else, such as the secret's own policy, grants the right.
        works = not failed and any(each.survey.healthy for each in seen)
        detail, _, fix = lacking[0].partition("; ")
        return Verdict("warn" if works else "fail", detail, fix)
    if failed:
        fix = "check the secret's value and its policy, and that any KMS key of yours is in the stack's KmsKeyArns"
        return Verdict("fail", failed.partition("; ")[0], fix)
    return Verdict("ok", "the stack's CredentialArns has each, and the last tick had no trouble reading them")


def check_router(subject: Subject) -> Verdict | None:
    if not (router := subject.fleet.traffic.model_router):
        return None
    if seen := subject.stand_in:
        copies = Copies(seen.routes or {}, seen.partly_routed, seen.routing_problem)
    else:
        copies = try_router(subject.ports, subject.fleet, subject.running)
    if copies.problem:
        ports = " and ".join(map(str, router_ports(router)))
        return Verdict(
            "fail",
            f"scale-in is held: {copies.problem}",
            f"check that each copy runs and allows TCP {ports} from {subject.stack.probe_security_group}; "
            "if one is gone for good, take it out of `urls`",
        )
    state = subject.snapshot.state
    serving = [r.id for r in state.replicas if r.phase is Phase.SERVING and not r.held_back] if state else []
    if lacking := [name for name in serving if name not in copies.routes or name in copies.partly_routed]:
        return Verdict(
            "warn",
            f"a copy of the router lacks {len(lacking)} of {len(serving)} serving replicas, such as {lacking[0]}",
            f"if a tick does not add them, let the router reach their port {subject.fleet.endpoint.port}",
        )
    return Verdict("ok", f"every copy answers, and lists the {len(serving)} serving replicas")
