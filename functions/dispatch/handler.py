"""Once a minute: queue each fleet's next ticks."""

from typing import Any

from trimtab import wiring
from trimtab.aws.deadline import within_timeout
from trimtab.aws.runtime.events import Event, scheduled_time
from trimtab.control.dispatch import slots
from trimtab.ports import PortError


def handler(event: Event, context: object) -> dict[str, Any]:
    settings = wiring.Settings.from_env()
    with within_timeout(context):
        fleets = wiring.build_ports(settings).store.fleets()
        due = slots(fleets, scheduled_time(event), wiring.now())
        failures = wiring.build_queue(settings).send(due)
    if failures:
        raise PortError(f"{len(failures)} of {len(due)} ticks were not queued: {'; '.join(failures[:10])}")
    return {"fleets": len(fleets), "slots": len(due)}
