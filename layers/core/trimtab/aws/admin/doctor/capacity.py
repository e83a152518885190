"""Checks that the warm pool's instances come back, and that the fleet can use its reservations."""

from trimtab.aws.admin.doctor.permissions import DENIED
from trimtab.aws.admin.doctor.subject import Subject, Verdict
from trimtab.aws.admin.preflight import Resolved
from trimtab.model.config.units import format_duration
from trimtab.model.state import Setback, State
from trimtab.policy.capacity.backoff import FELL_BACK, FILL_FAILED, STOP_FAILED, WARM_UNHEALTHY

_UPGRADE = "run `trimtab deploy` from this release, which grants the stack that right; then check your SCPs"
_NEVER_HEALTHY = (
    "user data runs only on the first boot, so run the server as an enabled systemd service; and a stop erases the "
    "instance store, so keep the weights and the container image on EBS, and mount nothing from it in /etc/fstab"
)
_NO_GRANT = (
    "if the volumes are encrypted with a KMS key of yours, the stack needs kms:CreateGrant on it; "
    "add the key to the stack's KmsKeyArns, and allow TickRole in the key's policy"
)
_NO_ROOM = (
    "trimtab launches elsewhere meanwhile; a stopped instance holds no hardware, unless it has a reservation"
)


def check_warm_pool(subject: Subject) -> Verdict | None:
    state = subject.snapshot.state or State()
    if not (subject.fleet.warm_pool or state.parked):
        return None
    if verdicts := [_explained(each) for each in state.setbacks if each.kind == "warm"]:
        return min(verdicts, key=lambda verdict: verdict.status != "fail")
    if not state.warm_boots_s:
        return Verdict(
            "unchecked",
            f"no warm start has been timed yet; {len(state.parked)} stopped",
            "repeat this after one",
        )
    warm_s, cold_s = state.warm_boot_s(subject.fleet), state.boot_s(subject.fleet.boot_time)
    detail = f"a warm start takes {format_duration(round(warm_s))}, and a cold one {format_duration(round(cold_s))}"
    if warm_s >= cold_s and state.boots_s:
        fix = "keep the weights and the container image on EBS, and raise the volume's throughput"
        return Verdict("warn", f"{detail}, so the warm pool saves no time", fix)
    return Verdict("ok", detail)


def _explained(setback: Setback) -> Verdict:
    said = f"{setback.code}: {setback.message}"
    if DENIED.search(said):
        return Verdict("fail", f"the stack may not stop or start an instance: {said}", _UPGRADE)
    if setback.code == WARM_UNHEALTHY:
        detail = f"an instance that was healthy before its stop did not serve again after a start: {setback.message}"
        return Verdict("fail", detail, _NEVER_HEALTHY)
    if setback.code == STOP_FAILED:
        fix = "turn off stop protection, and use on-demand instances whose root device is on EBS"
        return Verdict(
            "fail", f"an instance could not be stopped, so it was terminated: {setback.message}", fix
        )
    if setback.code == FILL_FAILED:
        detail = f"an instance that was launched for the warm pool was terminated, as {setback.message}"
        return Verdict(
            "warn", detail, "see why its server failed or was told to leave; the pool is filled again later"
        )
    if "Insufficient" in said or "CapacityExceeded" in said:
        return Verdict("warn", f"EC2 had no room to start an instance: {said}", _NO_ROOM)
    if setback.code == FELL_BACK:
        return Verdict(
            "fail",
            f"EC2 accepted a start, but the instance failed: {setback.message}",
            _NO_GRANT,
        )
    return Verdict("fail", f"EC2 refused to start an instance: {said}", "correct what AWS names")


def check_reservations(subject: Subject) -> Verdict | None:
    if not subject.fleet.reserves:
        return None
    if problem := next((record.observation.reservation_problem for record in subject.records), ""):
        fix = _UPGRADE if DENIED.search(problem) else "repeat this; ticks go by what they last read meanwhile"
        return Verdict(
            "fail" if DENIED.search(problem) else "warn", f"the last tick could not read them: {problem}", fix
        )
    for field, text in subject.misfits.items():
        if is_about_reservations(field):
            detail, _, fix = text.partition("; ")
            return Verdict("fail", f"{field}: {detail}", fix)
    if not isinstance(again := subject.applied_again, Resolved):
        return Verdict("unchecked", "the fleet's file has another fault", "mend that first")
    if again.reservation_warnings:
        return Verdict(
            "warn",
            ". ".join(again.reservation_warnings),
            "if that is not meant, change the file and apply it",
        )
    return Verdict("ok", "each is active, and matches its pool")


def is_about_reservations(field: str) -> bool:
    return field.startswith("pools.") and field.rpartition(".")[2].startswith("reservation")
