"""Take a second, more patient look at the replicas whose first answers could mean a hung engine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.presets import Preset
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Target
from trimtab.model.observation import TIMED_OUT, UNREAD, Survey
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.ports import Metrics, PortError

PATIENT_TIMEOUT_S = 10
# Both looks and the rest of the tick must fit in the interval, or the next tick is skipped.
REST_OF_TICK_S = 3
# Engines that look idle are asked this often, since asking costs a further call of the probe.
IDLE_CHECK_EVERY_S = 60


def recheck(
    metrics: Metrics, fleet: Fleet, state: State, targets: Sequence[Target], first: Survey, now: float
) -> tuple[Survey, Mapping[str, bool]]:
    """Return the survey with any readings that came late, and whether each replica passed the second check."""
    engine = fleet.engine
    if engine is None or not fleet.health.hung_after:
        return first, {}
    ids = _blocked(fleet, first) if engine.scrapes_block else _idle(fleet, engine, state, first, now)
    if not (doubtful := [target for target in targets if target.id in ids]):
        return first, {}
    path = engine.engine_path or fleet.endpoint.health_path or engine.health_path
    spare_s = fleet.interval - fleet.endpoint.timeout - REST_OF_TICK_S
    timeout_s = max(fleet.endpoint.timeout, min(PATIENT_TIMEOUT_S, spare_s))
    endpoint = fleet.endpoint.model_copy(update={"health_path": path, "timeout": timeout_s})
    try:
        second = metrics.survey(endpoint, doubtful, fleet.scrapes if engine.scrapes_block else ())
    except PortError:
        return first, {}
    readings = {key: {**found, **second.readings.get(key, {})} for key, found in first.readings.items()}
    # An older version of the engine, or a proxy in front of it, may not have the path.
    results = {name: ok for name, ok in second.healthy.items() if name not in second.unsupported}
    return replace(first, readings=readings), results


def _blocked(fleet: Fleet, survey: Survey) -> set[str]:
    """The replicas that passed their health check, but did not answer the scrape in time."""
    found = survey.readings.get(fleet.in_flight[0].key, {})
    return {
        name
        for name, each in found.items()
        if each.problem.startswith(TIMED_OUT) and survey.healthy.get(name)
    }


def _idle(fleet: Fleet, engine: Preset, state: State, survey: Survey, now: float) -> set[str]:
    """The replicas that show no work. Gauges change only when the engine steps, so a hung engine can look like that."""
    if engine.engine_path in (None, fleet.endpoint.health_path):
        return set()
    key, due = (
        fleet.in_flight[0].key,
        now // IDLE_CHECK_EVERY_S != (state.ticked_at or now) // IDLE_CHECK_EVERY_S,
    )
    before, after = state.meters.get(key, {}), survey.readings.get(key, {})

    def is_doubtful(replica: Replica) -> bool:
        old, new = before.get(replica.id, UNREAD), after.get(replica.id, UNREAD)
        # One that answers only now and then could miss every regular check, so it is asked as soon as it answers.
        returned = replica.failing_since is not None and old.value is None
        watched = replica.phase in (Phase.SERVING, Phase.UNHEALTHY)
        asked = replica.flat_since is not None or (watched and (due or returned))
        return asked and new.value == 0 and (returned or new.progress == old.progress)

    return {replica.id for replica in state.replicas if is_doubtful(replica)}
