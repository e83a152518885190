"""One tick's explanation as data: what `--json` prints, and what the view reads."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise

from trimtab.cli.past_ticks import previous_target
from trimtab.cli.views.cuts import left_running, requests_cut
from trimtab.cli.views.objective_data import objective_reports
from trimtab.cli.views.shortfall import shortfall_report
from trimtab.cli.views.standing_data import NOTHING_STANDING, launch_setbacks, standing_report
from trimtab.cli.views.status_data import Report
from trimtab.model.decision import Record
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Observation, Reading, usable
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.operate.decision_log import fates, spec_of, states_from
from trimtab.operate.incident import conclusions
from trimtab.ports import Store

NEARBY_S = 900
MOST_NEARBY = 3


def explain(store: Store, fleet: str, record: Record) -> Report:
    at, later = record.observation.now, states_from(store, fleet, record)
    after = next(later, None)
    state = after or record.before or State()
    went = [r for r in state.gone if r.since == at] + [r for r in state.replicas if r.phase is Phase.DRAINING]
    causes, running = {replica.id: replica.cause for replica in went}, left_running(record)
    spec = spec_of(store, fleet, record)
    return conclusions(record) | {
        "at": at,
        "trigger": record.trigger,
        "revision": record.revision,
        "previous_target": previous_target(record),
        "wanted": None if state.sizing.mixed else record.wanted,
        "acting": not state.watching,
        "readings": list(_readings(record.observation)),
        "objectives": objective_reports(spec.fleet, after) if spec and after else [],
        "phases": dict(Counter(replica.phase.value for replica in state.replicas)),
        "carrying": sum(replica.carries for replica in state.replicas),
        "shortfall": shortfall_report(fleet, after.shortfall if after else None),
        "setbacks": [f"{each.code}: {each.message}" for each in launch_setbacks(state) if each.until > at],
        **(standing_report(spec, state) if spec else NOTHING_STANDING),
        "leaving": [_fate(each, causes[each.id], each.id in running) for each in fates(went, later)],
        "nearby_changes": _nearby(store, fleet, at),
    }


def _readings(observation: Observation) -> Iterator[Report]:
    for key, found in observation.survey.readings.items():
        if found:
            yield _reading(key, found, outside=False)
    for key, reading in observation.totals.items():
        yield _reading(key, {"total": reading}, outside=True)


def _reading(key: str, found: Mapping[str, Reading], *, outside: bool) -> Report:
    return {
        "signal": key,
        "outside": outside,
        "values": {name: each.value for name, each in found.items() if usable(each.value)},
        "missing": {
            name: each.problem or "unusable" for name, each in found.items() if not usable(each.value)
        },
    }


def _fate(replica: Replica, cause: str, running: bool) -> Report:
    outcomes = {Phase.GONE: "gone", Phase.DRAINING: "draining"}
    return {
        "id": replica.id,
        "cause": cause,
        "outcome": outcomes.get(replica.phase, "called_off"),
        "since": replica.since,
        "served": replica.served,
        "requests_cut": requests_cut(replica),
        "kept_warm": bool(replica.drain and replica.drain.parks),
        "left_running": running and replica.phase is Phase.GONE and replica.drain is None,
    }


def _nearby(store: Store, fleet: str, at: float) -> list[Report]:
    """A time typed to the minute seldom lands on the very tick that moved."""
    moves = [
        {"at": new.at, "from": old.target, "to": new.target}
        for old, new in pairwise(store.digests(fleet, at - NEARBY_S, at + NEARBY_S))
        if old.target != new.target and new.at != at
    ]
    closest = sorted(moves, key=lambda move: abs(move["at"] - at))[:MOST_NEARBY]
    return sorted(closest, key=lambda move: move["at"])
