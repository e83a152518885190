"""Back off from launches that fail.

A *setback* records a run of failures of one kind for one offer, and the pause in launches that follows.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from trimtab.model.config.offer import Offer
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Launch, Refusal
from trimtab.model.replica import Replica
from trimtab.model.state import Setback, SetbackKind

# Used in place of a subnet: in a setback that covers a whole offer, and for tasks that use their host's network.
ANYWHERE = ""
PAUSES_S = (60, 600)  # the first pause and the longest
# Capacity comes and goes within minutes, and goes to whoever asks at the time.
CAPACITY_PAUSES_S = (60, 300)
INTERRUPTED_PAUSES_S = (300, 3600)
ADVISED_PAUSES_S = (3600, 3600)
# If a warm start never becomes healthy, or an instance cannot be stopped, the cause is in the fleet's set-up and lasts.
WARM_UNHEALTHY, STOP_FAILED, FELL_BACK = "WarmStartUnhealthy", "StopFailed", "StartFellBack"
FILL_FAILED = "FillFailed"  # an instance that was launched for the warm pool became unfit before its stop
NOT_PARKED = (STOP_FAILED, FILL_FAILED)  # these say nothing against starting what is already in the pool
SET_UP_PAUSES_S = (3600, 6 * 3600)
REMEMBERED_S = 3600
# One or two failed starts may be chance, so those replicas are replaced with no pause.
START_FAILURES_ALLOWED = 2
HUNG_AT_ONCE = "HungAtOnce"

Setbacks = tuple[Setback, ...]


def with_failure(
    setbacks: Setbacks, kind: SetbackKind, offer: str, subnet: str, code: str, message: str, at: float
) -> Setbacks:
    """Add a failure to its setback. The pause doubles each time that a new try fails after the last pause has ended.

    A lack of capacity, a Spot interruption or EC2's advice pauses only its subnet. Any other failure pauses the whole
    offer.
    """
    subnet = subnet if kind in (Refusal.CAPACITY, "interrupted", "advised", "warm") else ""
    alike = (s for s in setbacks if (s.kind, s.offer, s.subnet) == (kind, offer, subnet))
    last = next((s for s in alike if kind != "warm" or s.code == code), None)
    run = last or Setback(kind, subnet, code, message, at, at, count=0, pause_s=0, until=at, offer=offer)
    run = replace(run, code=code, message=message, last_at=max(at, run.last_at), count=run.count + 1)
    if at >= run.until and (kind not in ("start", "crash") or run.count > START_FAILURES_ALLOWED):
        first_s, longest_s = _pauses_s(kind, code)
        pause_s = min(longest_s, max(first_s, 2 * run.pause_s))
        run = replace(run, pause_s=pause_s, until=at + pause_s)
    return (*(s for s in setbacks if s is not last), run)


def _pauses_s(kind: SetbackKind, code: str) -> tuple[int, int]:
    if code in (WARM_UNHEALTHY, *NOT_PARKED):
        return SET_UP_PAUSES_S
    if kind is Refusal.CAPACITY:
        return CAPACITY_PAUSES_S
    return {"interrupted": INTERRUPTED_PAUSES_S, "advised": ADVISED_PAUSES_S}.get(kind, PAUSES_S)


def with_start_failure(setbacks: Setbacks, replica: Replica, code: str, at: float) -> Setbacks:
    """A failed start from the warm pool says nothing against a new instance, so it pauses only the warm pool."""
    if replica.restarted_at and not replica.served:
        code = WARM_UNHEALTHY if code == "StartupTimeout" else FELL_BACK
        return with_failure(setbacks, "warm", replica.offer, ANYWHERE, code, replica.cause, at)
    return with_failure(setbacks, "start", replica.offer, "", code, replica.cause, at)


def after_launch(setbacks: Setbacks, launch: Launch, at: float) -> Setbacks:
    """Drop the setbacks for refusals that a fully granted launch has shown to be over.

    These are the setbacks for the launch's offer and subnet whose pause had ended by the time `at`.
    """
    return tuple(
        s
        for s in setbacks
        if not (isinstance(s.kind, Refusal) and s.offer == launch.offer and s.subnet in ("", launch.subnet))
        or s.until > at
    )


def after_boot(setbacks: Setbacks, offers: Collection[str], kind: SetbackKind = "start") -> Setbacks:
    """Drop the setbacks of one kind for `offers`, each of which has just had a replica succeed."""
    return tuple(s for s in setbacks if s.kind != kind or s.offer not in offers or s.code in NOT_PARKED)


def resumed(setbacks: Setbacks, kinds: Collection[SetbackKind], now: float) -> Setbacks:
    """End the pauses of these kinds, and keep the record of their failures."""
    return tuple(replace(s, until=now) if s.kind in kinds and s.until > now else s for s in setbacks)


def subnets_of(offer: Offer) -> Sequence[str]:
    return (offer.settings.subnets if offer.settings else ()) or [ANYWHERE]


def closed_subnets(setbacks: Setbacks, offer: Offer, now: float) -> set[str]:
    """The subnets in which launches of this offer are paused."""
    closed = {s.subnet for s in setbacks if s.offer == offer.key and s.until > now and s.kind != "warm"}
    return set(subnets_of(offer)) if ANYWHERE in closed else closed


def is_paused(setbacks: Setbacks, offer: Offer, now: float) -> bool:
    return bool(setbacks) and closed_subnets(setbacks, offer, now).issuperset(subnets_of(offer))


def launches_have_failed(setbacks: Iterable[Setback]) -> bool:
    """A full reservation and a paused warm pool do not count, since other launches go on as usual."""
    return any(setback.kind not in ("full", "warm") for setback in setbacks)


def still_relevant(setbacks: Setbacks, now: float, startup_timeout_s: float) -> Setbacks:
    # After a pause, the next start failure can take a whole start-up timeout to show. The setback must outlast that.
    return tuple(s for s in setbacks if now < s.until + startup_timeout_s + REMEMBERED_S)


def starts_keep_failing(setbacks: Setbacks, offer: Offer) -> bool:
    return _keeps_failing(setbacks, "start", offer.key)


def keeps_crashing(setbacks: Setbacks, offer: str) -> bool:
    return _keeps_failing(setbacks, "crash", offer)


def _keeps_failing(setbacks: Setbacks, kind: SetbackKind, offer: str) -> bool:
    return any(s.kind == kind and s.offer == offer and s.count > START_FAILURES_ALLOWED for s in setbacks)


def hangs_at_once(setbacks: Setbacks, offer: str) -> bool:
    """Whether the offer's latest failed start was a replica that seemed to carry, but hung on its first requests."""
    return any(s.code == HUNG_AT_ONCE and s.offer == offer for s in setbacks)


def is_untried(setbacks: Setbacks, replica: Replica) -> bool:
    """Whether the replica has yet to get past the point at which others of its offer have been failing."""
    offer = replica.offer
    if replica.phase is Phase.SERVING and (hangs_at_once(setbacks, offer) or keeps_crashing(setbacks, offer)):
        return replica.failing_since is None and bool(replica.joining or replica.joined_at)
    return replica.phase.is_booting
