"""One tick: observe, decide, commit, act."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from trimtab.control.act import act
from trimtab.control.failing import failing
from trimtab.control.observe import observe, with_protection
from trimtab.control.recover import recovered
from trimtab.model.decision import Decision, Record
from trimtab.model.facts import Fact, TickFailed
from trimtab.policy.decide import decide
from trimtab.ports import PortError, Ports, Snapshot, ThrottledError

LONGEST_MESSAGE = 500
# Throttled ticks count as failed once none has got through for this long, so that the alarms say so.
THROTTLED_FOR_S = 150
MOST_TRIES = 3  # for a tick that a fact triggered, and that keeps losing the race to commit


class Outcome(StrEnum):
    DECIDED = "decided"
    UNKNOWN_FLEET = "unknown_fleet"
    SUPERSEDED = "superseded"  # another tick got there first
    BACKING_OFF = "backing_off"  # skipped, because the fleet's ticks keep failing
    THROTTLED = "throttled"  # skipped, because AWS throttled its listing


@dataclass(frozen=True, slots=True)
class TickResult:
    outcome: Outcome
    decision: Decision | None = None
    failures: tuple[str, ...] = ()  # actions that failed; the next tick repeats them
    # `before` is what the tick read, and `record` is what it logged. Both are set only if the outcome is DECIDED.
    before: Snapshot | None = None
    record: Record | None = None


def tick(
    ports: Ports, fleet: str, trigger: str = "direct", due: float | None = None, news: Fact | None = None
) -> TickResult:
    """Run one tick.

    `due` is the time for which the tick was scheduled. The tick is skipped if another has run at or after that time.

    `news` is the fact that triggered the tick, such as a Spot notice. It is stored first, so that it is not lost if
    another tick commits before this one. If that other tick had not read the fact, this one starts again.

    Raises PortError if the store or the listing fails. Nothing has then changed, except that `news` and the failure
    itself may have been stored as facts.
    """
    if news:
        ports.store.add_fact(fleet, news)
    result = _try(ports, fleet, trigger, due, ports.store.load(fleet))
    for _ in range(MOST_TRIES - 1):
        if not news or result.outcome is not Outcome.SUPERSEDED:
            break
        snapshot = ports.store.load(fleet)
        if not snapshot or news not in snapshot.unread_facts():
            break
        result = _try(ports, fleet, trigger, due, snapshot)
    return result


def _try(ports: Ports, fleet: str, trigger: str, due: float | None, snapshot: Snapshot | None) -> TickResult:
    if snapshot is None:
        return TickResult(Outcome.UNKNOWN_FLEET)
    last_at = snapshot.state.ticked_at if snapshot.state else None
    if due is not None and last_at is not None and due <= last_at <= ports.clock():
        return TickResult(Outcome.SUPERSEDED)
    if due is not None and (trouble := failing(snapshot)) and ports.clock() < trouble.retry_at:
        return TickResult(Outcome.BACKING_OFF)
    try:
        return _run(ports, fleet, trigger, snapshot)
    except Exception as error:
        waited_s = ports.clock() - (last_at or snapshot.spec.applied_at)
        if isinstance(error, ThrottledError) and waited_s <= THROTTLED_FOR_S:
            return TickResult(Outcome.THROTTLED)
        with suppress(PortError):
            ports.store.add_fact(
                fleet, TickFailed(ports.clock(), str(error)[:LONGEST_MESSAGE] or repr(error))
            )
        raise


def _run(ports: Ports, fleet: str, trigger: str, snapshot: Snapshot) -> TickResult:
    if snapshot.state is None:
        snapshot = replace(snapshot, state=recovered(ports.store, snapshot.spec, ports.clock()))
    spec, before = snapshot.spec, snapshot.state
    observation = observe(ports, snapshot)
    decision = decide(spec, before, observation)
    scales_in = observation.listing.group and any(
        r.drain and r.since == observation.now for r in decision.state.replicas
    )
    if scales_in and (fuller := with_protection(ports, snapshot, observation)) is not observation:
        observation, decision = fuller, decide(spec, before, fuller)
    record = Record(
        trigger=trigger,
        revision=spec.revision,
        before=before,
        observation=observation,
        wanted=decision.wanted,
        target=decision.target,
        summary=decision.summary,
        reasons=decision.reasons,
        actions=decision.actions,
        duration_s=ports.clock() - observation.now,
    )
    if not ports.store.commit(fleet, snapshot.version, decision.state, record):
        return TickResult(Outcome.SUPERSEDED)
    failures = act(ports, spec, decision)
    if snapshot.facts:
        # The state lists these facts as applied, so no harm is done if they cannot be deleted.
        with suppress(PortError):
            ports.store.drop_facts(fleet, snapshot.facts.keys())
    return TickResult(Outcome.DECIDED, decision, failures, snapshot, record)
