"""What a tick tells the outside world, after it has acted. Nothing here may fail a tick."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from trimtab.aws.runtime.announcing import SCALED, Announcer, Message
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.runtime.telemetry import logger
from trimtab.control.alerts import KINDS, closing, detail_of, follow, present_in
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
    with _logged(fleet):
        if result is None:
            if (snapshot := store.load(fleet)) and failing(snapshot):
                _announce_troubles(store, announcer, topic, snapshot, samples)
        elif result.before and result.decision and (record := result.record):
            after = replace(result.before, state=result.decision.state, facts={})
            _announce_troubles(store, announcer, topic, after, samples)
            was = record.before.count if record.before else None
            if was not in (None, record.target) and after.spec.fleet.mode == "active":
                change = {"previous_target": was, "target": record.target, "summary": record.summary}
                announcer.event(SCALED, fleet, change)


def _announce_troubles(
    store: DynamoStore, announcer: Announcer, topic: str, snapshot: Snapshot, samples: Sequence[Sample]
) -> None:
    """SNS and EventBridge are followed apart. What one of them did not take is sent to it by the next tick."""
    fleet, troubles = snapshot.spec.fleet, dict(snapshot.troubles)

    def alert(message: Message) -> None:
        try:
            announcer.alert(fleet.alert_topic or topic, message)
        except PortError as error:
            if not fleet.alert_topic:
                raise
            announcer.alert(topic, replace(message, detail=f"{message.detail} (sent here because {error})"))

    present = present_in(snapshot, samples)
    for prefix, send in (("", alert), ("event:", announcer.trouble_event)):
        old = {name: troubles[prefix + name] for name in KINDS if prefix + name in troubles}
        new, alerts = ({}, closing(old)) if snapshot.spec.retiring else follow(old, present, store.clock())
        with _logged(fleet.name):
            for name, since, cleared in alerts:
                detail, kind = "" if cleared else detail_of(name, snapshot), KINDS[name]
                send(Message(fleet.name, name, cleared, since, kind.title, detail, kind.command))
            for name in old:
                del troubles[prefix + name]
            troubles |= {prefix + name: each for name, each in new.items()}
    if troubles != snapshot.troubles:
        with _logged(fleet.name):
            store.put_troubles(fleet.name, troubles)


@contextmanager
def _logged(fleet: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger().warning("announce", fleet=fleet, error=repr(error))
