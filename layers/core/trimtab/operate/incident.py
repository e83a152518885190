"""Incident files, which hold one tick's record and spec, so that its decision can be replayed."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import Record
from trimtab.model.spec import Spec
from trimtab.policy.decide import decide

MARK = b'"trimtab_incident"'
CONCLUSIONS = ("wanted", "target", "summary", "reasons", "actions")


@dataclass(frozen=True, slots=True, kw_only=True)
class Incident:
    trimtab_incident: Literal[1] = 1  # the file's format
    spec: Spec
    record: Record


_INCIDENT, _RECORD = TypeAdapter(Incident), TypeAdapter(Record)


def dump(incident: Incident) -> bytes:
    return _INCIDENT.dump_json(incident, indent=1) + b"\n"


def parse(data: bytes) -> Incident:
    """Read an incident file. Raises pydantic's ValidationError if it is not valid."""
    return _INCIDENT.validate_json(data)


def decide_again(incident: Incident, fleet: Fleet | None = None) -> Record:
    spec, record = incident.spec, incident.record
    decision = decide(replace(spec, fleet=fleet or spec.fleet), record.before, record.observation)
    return replace(record, **{name: getattr(decision, name) for name in CONCLUSIONS})


def conclusions(record: Record) -> dict[str, Any]:
    """Return what the tick decided, in its stored JSON form, so that two decisions can be compared."""
    stored: dict[str, Any] = json.loads(_RECORD.dump_json(record, include=set(CONCLUSIONS)))
    return stored
