"""The check that AWS allows the stack the calls that the fleet needs."""

import re
from collections.abc import Iterator

from trimtab.aws.admin.doctor.subject import Subject, Verdict
from trimtab.aws.admin.rights import denied_actions, is_read_only
from trimtab.model.facts import ActionFailed, LaunchRefused, TickFailed
from trimtab.model.machine import Refusal
from trimtab.ports import PortError

DENIED = re.compile("AccessDenied|Unauthorized|not authorized")


def check_permissions(subject: Subject) -> Verdict:
    fix = "run `trimtab deploy` with the roles, keys and secrets that the fleet uses; then check your SCPs"
    if refusal := next(_refusals(subject), None):
        return Verdict("fail", f"AWS refused the stack lately: {refusal}", fix)
    if is_read_only(subject.clients, subject.stack.name):
        return Verdict(
            "ok" if subject.fleet.mode == "shadow" else "fail",
            f"the stack is read-only, and the fleet's mode is {subject.fleet.mode}",
            "before it may change anything, run `trimtab deploy --parameter ReadOnly=false`",
        )
    try:
        denied = denied_actions(subject.clients, subject.stack, subject.fleet)
    except PortError as error:
        needs = "lambda:GetFunctionConfiguration and iam:SimulatePrincipalPolicy"
        return Verdict(
            "unchecked", f"no refusal was recorded lately, but {error}", f"this check needs {needs}"
        )
    if denied:
        return Verdict("fail", f"IAM's simulator denies the tick {', '.join(denied)}", fix)
    return Verdict("ok", "no refusal was recorded lately, and IAM's simulator allows the tick's main changes")


def _refusals(subject: Subject) -> Iterator[str]:
    state = subject.snapshot.state
    for setback in state.setbacks if state else ():
        if setback.kind == Refusal.PERMISSION:
            yield f"{setback.code}: {setback.message}"
    for facts in (subject.snapshot.facts, *(record.observation.facts for record in subject.records)):
        for fact in facts.values():
            if isinstance(fact, ActionFailed | TickFailed | LaunchRefused) and DENIED.search(fact.message):
                yield fact.message
    for seen in (record.observation for record in subject.records[:1]):
        problems = (seen.routing_problem, seen.survey.problem, *(r.problem for r in seen.totals.values()))
        yield from filter(DENIED.search, problems)
