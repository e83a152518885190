"""The store, in memory."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from trimtab.model.config.demand import Posted
from trimtab.model.decision import DrainOrder, Record
from trimtab.model.digest import Digest, digest_of
from trimtab.model.facts import Fact
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import Revision, Snapshot, Verdict


@dataclass
class Entry:
    spec: Spec
    state: State | None = field(default_factory=State)
    version: int = 1
    facts: dict[str, Fact] = field(default_factory=dict)
    demand: Posted | None = None


class MemoryStore:
    def __init__(self, records_kept: int | None = None) -> None:
        self.entries: dict[str, Entry] = {}
        self._log: deque[tuple[str, Record, State]] = deque(maxlen=records_kept)
        self._replaced: list[Revision] = []
        self._verdicts: dict[tuple[str, str, float], Verdict] = {}
        self._fact_ids = count()

    def fleets(self) -> Mapping[str, float]:
        return {name: entry.spec.fleet.interval for name, entry in self.entries.items()}

    def load(self, fleet: str) -> Snapshot | None:
        entry = self.entries.get(fleet)
        return (
            Snapshot(entry.spec, entry.state, entry.version, dict(entry.facts), entry.demand)
            if entry
            else None
        )

    def put_spec(self, spec: Spec) -> bool:
        entry = self.entries.get(spec.fleet.name)
        if spec.revision != (entry.spec.revision if entry else 0) + 1:
            return False
        if entry:
            self._replaced.append(Revision(entry.spec, spec.applied_at))
        self.entries.setdefault(spec.fleet.name, Entry(spec)).spec = spec
        return True

    def remove(self, fleet: str, revision: int | None = None) -> None:
        if (entry := self.entries.get(fleet)) and revision in (None, entry.spec.revision):
            last_at = entry.state.ticked_at if entry.state else None
            self._replaced.append(Revision(entry.spec, last_at or entry.spec.applied_at))
            del self.entries[fleet]

    def commit(self, fleet: str, version: int, state: State, record: Record) -> bool:
        entry = self.entries.get(fleet)
        if entry is None or entry.version != version:
            return False
        entry.state, entry.version = state, version + 1
        self._log.append((fleet, record, state))
        return True

    def records(self, fleet: str, since: float, until: float, limit: int | None = None) -> Sequence[Record]:
        found = [
            r for name, r, _ in reversed(self._log) if name == fleet and since <= r.observation.now <= until
        ]
        return sorted(found, key=lambda record: -record.observation.now)[:limit]

    def digests(self, fleet: str, since: float, until: float) -> Iterator[Digest]:
        found = (digest_of(record, state) for name, record, state in self._log if name == fleet)
        return iter(sorted((each for each in found if since <= each.at <= until), key=lambda each: each.at))

    def revisions(self, fleet: str, revision: int) -> Sequence[Revision]:
        kept = [*self._replaced, *(Revision(entry.spec, math.inf) for entry in self.entries.values())]
        return [each for each in kept if (each.spec.fleet.name, each.spec.revision) == (fleet, revision)]

    def put_demand(self, fleet: str, posted: Posted) -> None:
        if entry := self.entries.get(fleet):
            entry.demand = posted

    def add_fact(self, fleet: str, fact: Fact) -> None:
        if entry := self.entries.get(fleet):
            entry.facts[f"{next(self._fact_ids):09}"] = fact

    def drop_facts(self, fleet: str, ids: Collection[str]) -> None:
        if entry := self.entries.get(fleet):
            entry.facts = {name: fact for name, fact in entry.facts.items() if name not in ids}

    def settle(self, order: DrainOrder, verdict: Verdict) -> Verdict:
        return self._verdicts.setdefault((order.fleet, order.replica, order.started_at), verdict)
