"""Print a digest of every state and record that each seeded history commits: `python -m tests.digests [SEEDS]`.

A change that is meant to keep behaviour must leave this output the same.
"""

import hashlib
import sys

from pydantic import TypeAdapter

from tests.faults.fleets import FLEETS
from trimtab.model.decision import Record
from trimtab.model.state import State
from trimtab.sim.drill.script import events_for, play
from trimtab.sim.fakes.store import MemoryStore

STATE, RECORD, commit = TypeAdapter(State), TypeAdapter(Record), MemoryStore.commit


def digest_of_history(fleet, seed):
    digest = hashlib.sha256()

    def recording(store, name, version, state, record):
        digest.update(STATE.dump_json(state) + RECORD.dump_json(record))
        return commit(store, name, version, state, record)

    MemoryStore.commit = recording
    error = play(fleet, list(events_for(seed)))
    return digest.hexdigest(), error


if __name__ == "__main__":
    for kind, fleet in FLEETS.items():
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 50):
            print(kind, seed, *digest_of_history(fleet, seed))
