"""One tick, from a queued slot, an alarm, a notice or a direct invoke."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

from trimtab import wiring
from trimtab.announce import announce
from trimtab.aws.deadline import within_timeout
from trimtab.aws.runtime import events
from trimtab.aws.runtime.notices import Notices, is_notice
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.runtime.telemetry import logger, publish
from trimtab.control import published
from trimtab.control.dispatch import is_stale
from trimtab.control.tick import Outcome, TickResult, tick
from trimtab.control.vitals import Sample
from trimtab.ports import Ports


def handler(event: dict[str, Any], context: Any) -> Mapping[str, Any]:
    with within_timeout(context):
        return _handle(event)


def _handle(event: dict[str, Any]) -> Mapping[str, Any]:
    if events.is_from_queue(event):
        # A failed invocation would make Lambda poll more slowly, for every fleet.
        # Powertools' batch processor does this too, but is slow to import.
        failed = [record for record in event["Records"] if not _ran(record)]
        return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in failed]}
    if is_notice(event):
        request = _notices(wiring.Settings.from_env()).request(event, wiring.now())
    else:
        request = events.tick_request(event, wiring.now())
    return _run(request) if request else {"outcome": "ignored"}


def _notices(settings: wiring.Settings) -> Notices:
    store = cast("DynamoStore", wiring.build_ports(settings).store)
    return Notices(store.clients, settings.stack, store.scales_service, store.load)


def _ran(record: events.Event) -> bool:
    try:
        deliveries = int(record.get("attributes", {}).get("ApproximateReceiveCount", 1))
        _run_slot(events.slot_request(record["body"]), again=deliveries > 1)
    except Exception as error:
        logger().warning("slot", message_id=record["messageId"], error=repr(error))
        return False
    return True


def _run_slot(request: events.TickRequest, *, again: bool) -> None:
    # A slot that was throttled or failed is always late when it returns. It is superseded if the fleet has ticked
    # since. Otherwise it runs, so that a tick which Lambda kills every time still ends as a dead letter.
    if not again and request.due is not None and is_stale(request.due, wiring.now()):
        logger().warning("tick", fleet=request.fleet, trigger=request.trigger, outcome="stale")
    else:
        _run(request)


def _run(request: events.TickRequest) -> Mapping[str, Any]:
    settings = wiring.Settings.from_env()
    ports = wiring.build_ports(settings)
    try:
        result = _tick(ports, request)
    except Exception:
        logger().exception("tick", fleet=request.fleet, trigger=request.trigger, outcome="failed")
        _publish(settings, ports, request.fleet, published.of_failed(ports.store, request.fleet))
        raise
    if result.outcome is Outcome.BACKING_OFF:
        _publish(settings, ports, request.fleet, published.BACKING_OFF)
    elif result.decision and result.before and result.record:
        samples = published.of_completed(result.before, result.decision.state, result.record)
        _publish(settings, ports, request.fleet, list(samples), result)
    answer = _answer(request.fleet, result)
    # The reasons are in the decision log.
    logger().info("tick", extra=answer | {"trigger": request.trigger, "reasons": None})
    return answer


def _publish(
    settings: wiring.Settings,
    ports: Ports,
    fleet: str,
    samples: Sequence[Sample],
    result: TickResult | None = None,
) -> None:
    chosen = os.environ.get("TRIMTAB_METRIC_SET")
    publish(
        settings.stack, fleet, published.series(samples, fleet, full=chosen == "full", load=chosen == "load")
    )
    if topic := os.environ.get("TRIMTAB_ALERT_TOPIC"):
        announce(cast("DynamoStore", ports.store), settings.stack, topic, fleet, samples, result)


def _tick(ports: Ports, request: events.TickRequest) -> TickResult:
    # Every stack receives every alarm. If news of another stack's fleet were stored, a later fleet of that name
    # would act on it.
    if request.news and request.fleet not in ports.store.fleets():
        return TickResult(Outcome.UNKNOWN_FLEET)
    return tick(ports, request.fleet, request.trigger, request.due, news=request.news)


def _answer(fleet: str, result: TickResult) -> dict[str, Any]:
    decision = result.decision
    return {
        "fleet": fleet,
        "outcome": result.outcome.value,
        "wanted": decision.wanted if decision else None,
        "target": decision.target if decision else None,
        "summary": decision.summary if decision else "",
        "reasons": [reason.text for reason in decision.reasons] if decision else [],
        "actions": [action.kind for action in decision.actions] if decision else [],
        "failures": list(result.failures),
    }
