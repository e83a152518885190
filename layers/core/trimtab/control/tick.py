"""One tick: observe, decide, commit, act."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from trimtab.control.act import act
from trimtab.control.failing import failing
from trimtab.control.observe import observe
from trimtab.control.recover import recovered
from trimtab.model.decision import Decision, Record
from trimtab.model.facts import Fact, TickFailed
from trimtab.policy.decide import decide
from trimtab.ports import PortError, Ports, Snapshot

LONGEST_MESSAGE = 500
MOST_TRIES = 3  # for a tick with news


class Outcome(StrEnum):
    DECIDED = "decided"
    UNKNOWN_FLEET = "unknown_fleet"
    SUPERSEDED = "superseded"  # another tick got there first
    BACKING_OFF = "backing_off"  # its ticks keep failing


@dataclass(frozen=True, slots=True)
class TickResult:
    outcome: Outcome
    decision: Decision | None = None
    failures: tuple[str, ...] = ()  # actions that failed; the next tick repeats them
    before: Snapshot | None = None  # what it read and what it logged, if it decided
    record: Record | None = None


def tick(
    ports: Ports, fleet: str, trigger: str = "direct", due: float | None = None, news: Fact | None = None
) -> TickResult:
    """Run one tick. `due` is a scheduled tick's slot: once a tick has run at or after it, it has no use.

    `news` is what set it off, such as a Spot notice. It is stored first, so that it outlives a lost race,
    and the tick starts again if the winner had not read it.
    Raises PortError, with nothing else changed, if the store or the listing fails.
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
        with suppress(PortError):  # the state names them as folded, so they do no harm if they stay
            ports.store.drop_facts(fleet, snapshot.facts.keys())
    return TickResult(Outcome.DECIDED, decision, failures, snapshot, record)
