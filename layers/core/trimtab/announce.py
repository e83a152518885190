"""What a tick tells the outside world, after it has acted. Nothing here may fail a tick."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.aws.runtime.announcing import SCALED, Announcer, Message
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.runtime.telemetry import logger
from trimtab.control.alerts import KINDS, detail_of, follow, present_in
from trimtab.control.failing import failing
from trimtab.control.tick import TickResult
from trimtab.control.vitals import Sample
from trimtab.ports import PortError, Snapshot


def announce(
    store: DynamoStore,
    stack: str,
    topic: str,
    fleet: str,
    samples: Sequence[Sample],
    result: TickResult | None,
) -> None:
    """`samples` are the tick's metrics. `result` is None if it failed or was skipped. `topic` is the stack's own."""
    announcer = Announcer(store.clients, stack)
    try:
        if result is None:
            if (snapshot := store.load(fleet)) and failing(snapshot):
                _alert(store, announcer, topic, snapshot, samples)
        elif result.before and result.decision and (record := result.record):
            after = replace(result.before, state=result.decision.state, facts={})
            # A fleet that is being deleted would leave the record of its troubles behind.
            if not after.spec.retiring:
                _alert(store, announcer, topic, after, samples)
            was = record.before.count if record.before else None
            if was not in (None, record.target) and after.spec.fleet.mode == "active":
                change = {"previous_target": was, "target": record.target, "summary": record.summary}
                announcer.event(SCALED, fleet, change)
    except Exception as error:
        logger().warning("announce", fleet=fleet, error=repr(error))


def _alert(
    store: DynamoStore, announcer: Announcer, topic: str, snapshot: Snapshot, samples: Sequence[Sample]
) -> None:
    """An alert that could not be sent is not remembered, so the next tick sends it."""
    fleet, old = snapshot.spec.fleet, snapshot.troubles
    troubles, alerts = follow(old, present_in(snapshot, samples), store.clock())
    messages = []
    for name, since, cleared in alerts:
        detail = "" if cleared else detail_of(name, snapshot)
        message = Message(fleet.name, name, cleared, since, KINDS[name].title, detail, KINDS[name].command)
        try:
            announcer.alert(fleet.alert_topic or topic, message)
        except PortError as error:
            if not fleet.alert_topic:
                raise
            announcer.alert(topic, replace(message, detail=f"{detail} (sent here because {error})"))
        messages.append(message)
    if troubles != old:
        store.put_troubles(fleet.name, troubles)
    for message in messages:
        announcer.trouble_event(message)
