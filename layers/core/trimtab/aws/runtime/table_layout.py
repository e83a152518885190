"""The table's layout.

| pk           | sk                 | holds                                    |
|--------------|--------------------|------------------------------------------|
| fleets       | NAME               | its interval, listings and ECS service   |
| rates        | SERVICE            | when each token bucket is full again     |
| fleet#NAME   | spec               | the Spec, and its revision as `version`  |
| fleet#NAME   | state              | the State, and its `version`             |
| fleet#NAME   | demand             | the demand that was last set             |
| fleet#NAME   | troubles           | the troubles that alerts are following   |
| fleet#NAME   | fact#TIME#RANDOM   | a Fact                                   |
| log#NAME     | TIME#VERSION       | a Record, and its Digest                 |
| specs#NAME   | REVISION#RANDOM    | a Spec that was replaced or removed      |
| verdict#NAME | REPLICA#STARTED_AT | a Verdict                                |

A tick reads the whole of `fleet#NAME`, so whatever piles up is kept elsewhere.
"""

import json
from dataclasses import replace
from secrets import token_hex
from typing import Any, TypeVar

from trimtab.model.codec import FORMAT, LIVE_FORMAT, decode, encode
from trimtab.model.decision import INPUTS_DROPPED, Reason, Record
from trimtab.model.digest import Digest, QueueDigest, with_queue
from trimtab.model.observation import Observation

Item = dict[str, Any]
T = TypeVar("T")

REGISTRY, SPEC, STATE, DEMAND, TROUBLES, FACT = "fleets", "spec", "state", "demand", "troubles", "fact#"
RATES = "rates"
KEPT_S = 30 * 86400
LARGEST_BODY = 399_000  # an item holds 400 KB, its keys included


def key(partition: str, sort: str) -> Item:
    return {"pk": {"S": partition}, "sk": {"S": sort}}


def fleet_key(fleet: str, sort: str) -> Item:
    return key(f"fleet#{fleet}", sort)


def service_name(cluster: str, service: str) -> Item:
    """The same whether they are given by name or by ARN."""
    return {"S": f"{cluster.rpartition('/')[2]}/{service.rpartition('/')[2]}"}


def number(value: float) -> Item:
    return {"N": str(value)}


def sortable(time: float) -> str:
    return f"{min(max(time, 0), 9_999_999_999):017.6f}"


def expiry(now: float) -> Item:
    return number(int(now + KEPT_S))


def pack(kind: Any, value: object) -> Item:
    return {"format": number(FORMAT if kind is Record else LIVE_FORMAT), "body": {"B": encode(kind, value)}}


def pack_record(record: Record) -> Item:
    """A record too large to store loses its inputs: otherwise no tick of that fleet could commit."""
    item = pack(Record, record)
    if len(item["body"]["B"]) <= LARGEST_BODY:
        return item
    note = Reason("log", INPUTS_DROPPED, "this tick's inputs were too large to keep")
    bare = Observation(record.observation.now)
    return pack(Record, replace(record, before=None, observation=bare, reasons=(*record.reasons, note)))


def pack_digest(digest: Digest) -> Item:
    """One plain attribute: the SDK's cost in reading a week of them goes by the attribute."""
    queue = (digest.waiting, digest.finished) if isinstance(digest, QueueDigest) else ()
    return {"digest": {"S": json.dumps((*digest, *queue), separators=(",", ":"))}}


def unpack_digest(item: Item) -> Digest | None:
    try:
        values, plain = json.loads(item["digest"]["S"]), len(Digest._fields)
        return with_queue(Digest(*values[:plain]), *values[plain : plain + 2])
    except (KeyError, TypeError, ValueError):
        return None


def archived_spec(fleet: str, spec_item: Item, until: float, now: float) -> Item:
    """A spec begins to expire only when it stops being current, and outlasts any tick still under way."""
    place = key(f"specs#{fleet}", f"{whole(spec_item, 'version'):010d}#{token_hex(6)}")
    return spec_item | place | {"until": number(until), "expires_at": expiry(now + 86400)}


def unpack(kind: type[T] | Any, item: Item) -> T:
    value: T = decode(kind, item.get("body", {}).get("B", b""), whole(item, "format"))
    return value


def whole(item: Item, name: str) -> int:
    return int(float(item.get(name, {}).get("N", 0)))
