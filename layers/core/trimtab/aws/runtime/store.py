"""Specs, state, facts and the decision log, in DynamoDB."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from secrets import token_hex
from typing import Any, cast

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, ignoring, port_errors
from trimtab.aws.rates import tokens_per_tick
from trimtab.aws.runtime import table_layout
from trimtab.aws.runtime.table_layout import (
    DEMAND,
    FACT,
    REGISTRY,
    SPEC,
    STATE,
    TROUBLES,
    Item,
    fleet_key,
    key,
    number,
    sortable,
)
from trimtab.model.alerts import Trouble
from trimtab.model.codec import LIVE_FORMAT, CorruptError, NewerFormatError
from trimtab.model.config.demand import Posted
from trimtab.model.decision import DrainOrder, Record
from trimtab.model.digest import Digest, digest_of
from trimtab.model.facts import Fact
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import PortError, Revision, Snapshot, Verdict

_LOST_RACE = {"ConditionalCheckFailed", "TransactionConflict"}
_DELETES_PER_CALL = 25


@dataclass(frozen=True, slots=True)
class DynamoStore:
    clients: Clients
    table: str
    clock: Callable[[], float]
    author: Callable[[], str] | None = None  # asked only when a spec is stored

    def fleets(self) -> Mapping[str, float]:
        with port_errors("listing the fleets"):
            return {item["sk"]["S"]: float(item["interval"]["N"]) for item in self.query(REGISTRY)}

    def scales_service(self, cluster: str, service: str) -> bool:
        """Whether some fleet names this ECS service, for the price of one query."""
        wanted = table_layout.service_name(cluster, service)
        with port_errors("listing the fleets"):
            return any(item.get("service") == wanted for item in self.query(REGISTRY))

    def load(self, fleet: str) -> Snapshot | None:
        with port_errors(f"reading fleet {fleet}"):
            found = {item["sk"]["S"]: item for item in self.query(f"fleet#{fleet}")}
        if SPEC not in found:
            return None
        spec, state_item = self._spec(fleet, found[SPEC]), found.get(STATE, {})
        state, demand = _if_readable(State, state_item), _if_readable(Posted, found.get(DEMAND, {}))
        troubles = _if_readable(dict[str, Trouble], found.get(TROUBLES, {})) or {}
        return Snapshot(
            spec,
            state,
            table_layout.whole(state_item, "version"),
            self._facts(fleet, found),
            demand,
            troubles,
        )

    def put_spec(self, spec: Spec) -> bool:
        name, spec = spec.fleet.name, replace(spec, author=self.author()) if self.author else spec
        entry = key(REGISTRY, name) | {"format": number(LIVE_FORMAT), "interval": number(spec.fleet.interval)}
        entry["listings"] = {"S": json.dumps(tokens_per_tick(spec.fleet))}
        if service := spec.fleet.compute and spec.fleet.compute.ecs_service:
            entry["service"] = table_layout.service_name(service.cluster, service.service)
        writes = [
            self._put_next(fleet_key(name, SPEC) | table_layout.pack(Spec, spec), spec.revision - 1),
            self._put(entry),
        ]
        if spec.revision == 1:
            writes.append(
                self._put(fleet_key(name, STATE) | table_layout.pack(State, State()) | {"version": number(1)})
            )
        with port_errors(f"storing fleet {name}"):
            if old := self._item(name, SPEC):
                writes.append(self._put(table_layout.archived_spec(name, old, spec.applied_at, self.clock())))
            return self._transact(writes)

    def remove(self, fleet: str, revision: int | None = None) -> None:
        keys = (
            fleet_key(fleet, SPEC),
            fleet_key(fleet, STATE),
            fleet_key(fleet, DEMAND),
            fleet_key(fleet, TROUBLES),
            key(REGISTRY, fleet),
        )
        deletes: list[Item] = [{"TableName": self.table, "Key": each} for each in keys]
        if revision is not None:
            deletes[0]["ConditionExpression"] = "version = :version"
            deletes[0]["ExpressionAttributeValues"] = {":version": number(revision)}
        with port_errors(f"removing fleet {fleet}"):
            if not self._transact([*({"Delete": each} for each in deletes), *self._shelve_last(fleet)]):
                if revision is not None and not ((now := self.load(fleet)) and now.spec.revision == revision):
                    return
                raise PortError(f"removing fleet {fleet} failed: a tick was writing to it; try again")
            left = [item["sk"]["S"] for item in self.query(f"fleet#{fleet}")]
        self.drop_facts(fleet, [sort.removeprefix(FACT) for sort in left if sort.startswith(FACT)])

    def commit(self, fleet: str, version: int, state: State, record: Record) -> bool:
        entry = key(f"log#{fleet}", f"{sortable(record.observation.now)}#{version:010d}")
        entry |= table_layout.pack_digest(digest_of(record, state))
        entry |= table_layout.pack_record(record) | {"expires_at": table_layout.expiry(self.clock())}
        new_state = self._put_next(fleet_key(fleet, STATE) | table_layout.pack(State, state), version)
        with port_errors(f"committing a tick of {fleet}"):
            if version and not record.actions and record.before and record.before.count == state.count:
                return self._commit_in_turn(entry, new_state["Put"])
            # A state item proves that the fleet exists. Checking the spec on every tick would bill it as a write.
            return self._transact([new_state, self._put(entry), *([] if version else [self._exists(fleet)])])

    def _commit_in_turn(self, entry: Item, new_state: Item) -> bool:
        """Write the record and then the state, since a transaction is billed twice.

        A tick that loses the race deletes its record. After another failure the record may stay, but it has no action.
        """
        client, writer = self.clients.dynamodb, new_state["Item"]["writer"]
        own: Item = {"TableName": self.table, "ExpressionAttributeValues": {":writer": writer}}
        try:
            client.put_item(
                Item=entry | {"writer": writer},
                ConditionExpression="attribute_not_exists(pk) OR writer = :writer",
                **own,
            )
            client.put_item(**new_state)
        except ClientError as error:
            if error_code(error).removesuffix("Exception") not in _LOST_RACE:
                raise
            place = {"pk": entry["pk"], "sk": entry["sk"]}
            with ignoring("ConditionalCheckFailedException"):
                client.delete_item(Key=place, ConditionExpression="writer = :writer", **own)
            return False
        return True

    def records(self, fleet: str, since: float, until: float, limit: int | None = None) -> Sequence[Record]:
        if since > until:
            return []
        found = self.query(
            f"log#{fleet}",
            between=_times(since, until),
            ScanIndexForward=False,
            PaginationConfig={"PageSize": limit} if limit else {},
        )
        with port_errors(f"reading the decisions of {fleet}"):
            return list(islice(_readable_records(found), limit))

    def digests(self, fleet: str, since: float, until: float) -> Iterator[Digest]:
        if since > until:
            return
        found = self.query(
            f"log#{fleet}",
            between=_times(since, until),
            ProjectionExpression="#digest",
            ExpressionAttributeNames={"#digest": "digest"},
        )
        with port_errors(f"reading the decisions of {fleet}"):
            yield from filter(None, map(table_layout.unpack_digest, found))

    def revisions(self, fleet: str, revision: int) -> Sequence[Revision]:
        with port_errors(f"reading revision {revision} of {fleet}"):
            # In this order, one that is replaced between the two reads is found twice, not missed.
            current = self._item(fleet, SPEC)
            found = list(self.query(f"specs#{fleet}", between=(f"{revision:010d}#", f"{revision:010d}#~")))
        if table_layout.whole(current, "version") == revision:
            found.append(current)
        return [
            Revision(spec, float(item.get("until", {}).get("N", math.inf)))
            for item in found
            if (spec := _if_readable(Spec, item))
        ]

    def put_demand(self, fleet: str, posted: Posted) -> None:
        item = fleet_key(fleet, DEMAND) | table_layout.pack(Posted, posted)
        if (size := len(item["body"]["B"])) > table_layout.LARGEST_BODY:
            raise PortError(
                f"the demand is {size // 1000} KB compressed, and at most {table_layout.LARGEST_BODY // 1000} KB "
                "can be stored; merge bundles of one shape with `count`"
            )
        # Demand that outlived its fleet would be taken up by a later fleet of that name.
        with port_errors(f"storing the demand of {fleet}"):
            stored = self._transact([self._put(item), self._exists(fleet)])
        if not stored and fleet in self.fleets():
            raise PortError(f"storing the demand of {fleet} failed: another write was under way; try again")

    def put_troubles(self, fleet: str, troubles: dict[str, Trouble]) -> None:
        item = fleet_key(fleet, TROUBLES) | table_layout.pack(dict[str, Trouble], troubles)
        with port_errors(f"recording the troubles of {fleet}"):
            if troubles:
                self.clients.dynamodb.put_item(TableName=self.table, Item=item)
            else:  # the fleet may have just been removed
                self.clients.dynamodb.delete_item(TableName=self.table, Key=fleet_key(fleet, TROUBLES))

    def add_fact(self, fleet: str, fact: Fact) -> None:
        # It expires in case its fleet has just been removed, when no tick would ever drop it.
        item = fleet_key(fleet, f"{FACT}{sortable(fact.at)}#{token_hex(6)}") | table_layout.pack(Fact, fact)
        with port_errors(f"recording a fact about {fleet}"):
            self.clients.dynamodb.put_item(
                TableName=self.table, Item=item | {"expires_at": table_layout.expiry(self.clock())}
            )

    def drop_facts(self, fleet: str, ids: Collection[str]) -> None:
        deletes: list[Any] = [{"DeleteRequest": {"Key": fleet_key(fleet, FACT + each)}} for each in set(ids)]
        left = 0
        with port_errors(f"dropping facts about {fleet}"):
            for start in range(0, len(deletes), _DELETES_PER_CALL):
                batch = deletes[start : start + _DELETES_PER_CALL]
                answer = self.clients.dynamodb.batch_write_item(RequestItems={self.table: batch})
                left += len(answer.get("UnprocessedItems", {}).get(self.table, ()))
        if left:
            raise PortError(f"dropping facts about {fleet} failed: DynamoDB throttled {left} of them")

    def settle(self, order: DrainOrder, verdict: Verdict) -> Verdict:
        with port_errors(f"settling the drain of {order.replica}"):
            answer = self.clients.dynamodb.update_item(
                TableName=self.table,
                Key=key(f"verdict#{order.fleet}", f"{order.replica}#{sortable(order.started_at)}"),
                UpdateExpression="SET verdict = if_not_exists(verdict, :verdict), "
                "#format = if_not_exists(#format, :format), expires_at = :expiry",
                ExpressionAttributeNames={"#format": "format"},
                ExpressionAttributeValues={
                    ":verdict": {"S": verdict.value},
                    ":format": number(LIVE_FORMAT),
                    ":expiry": table_layout.expiry(self.clock()),
                },
                ReturnValues="ALL_NEW",
            )
        return Verdict(answer["Attributes"]["verdict"]["S"])

    def _item(self, fleet: str, sort: str) -> Item:
        return next(self.query(f"fleet#{fleet}", between=(sort, sort)), {})

    def _shelve_last(self, fleet: str) -> list[Item]:
        if not (spec_item := self._item(fleet, SPEC)):
            return []
        until = self.clock()
        with suppress(NewerFormatError):
            state = _if_readable(State, self._item(fleet, STATE))
            until = (state.ticked_at if state else None) or until
        return [self._put(table_layout.archived_spec(fleet, spec_item, until, self.clock()))]

    def _spec(self, fleet: str, item: Item) -> Spec:
        try:
            return table_layout.unpack(Spec, item)
        except CorruptError as error:
            raise PortError(
                f"the stored spec of {fleet} is corrupt; delete the item (pk fleet#{fleet}, sk {SPEC}) "
                f"from table {self.table} and apply the fleet again, which adopts its replicas"
            ) from error

    def _facts(self, fleet: str, found: Mapping[str, Item]) -> Mapping[str, Fact]:
        facts: dict[str, Fact] = {}
        corrupt = []
        for sort, item in found.items():
            if sort.startswith(FACT):
                try:
                    facts[sort.removeprefix(FACT)] = table_layout.unpack(Fact, item)
                except CorruptError:
                    corrupt.append(sort.removeprefix(FACT))
        with suppress(PortError):  # this reader may have no right to delete; a tick has
            self.drop_facts(fleet, corrupt)
        return facts

    def query(self, partition: str, between: tuple[str, str] | None = None, **options: Any) -> Iterator[Item]:
        condition, values = "pk = :pk", {":pk": {"S": partition}}
        if between:
            condition += " AND sk BETWEEN :low AND :high"
            values |= {":low": {"S": between[0]}, ":high": {"S": between[1]}}
        for page in self.clients.dynamodb.get_paginator("query").paginate(
            TableName=self.table,
            KeyConditionExpression=condition,
            ExpressionAttributeValues=values,
            ConsistentRead=True,
            **options,
        ):
            yield from page["Items"]

    def _put(self, item: Item, **condition: Any) -> Item:
        return {"Put": {"TableName": self.table, "Item": item, **condition}}

    def _exists(self, fleet: str) -> Item:
        check = {"Key": fleet_key(fleet, SPEC), "ConditionExpression": "attribute_exists(pk)"}
        return {"ConditionCheck": {"TableName": self.table, **check}}

    def _put_next(self, item: Item, version: int) -> Item:
        """Replace the item at `version`. The writer ID lets an SDK retry pass its own first attempt."""
        writer = {"S": token_hex(8)}
        unchanged = "version = :version" if version else "attribute_not_exists(version)"
        return self._put(
            item | {"version": number(version + 1), "writer": writer},
            ConditionExpression=f"{unchanged} OR writer = :writer",
            ExpressionAttributeValues={":writer": writer}
            | ({":version": number(version)} if version else {}),
        )

    def _transact(self, writes: Sequence[Any]) -> bool:
        """False if another writer got there first."""
        try:
            self.clients.dynamodb.transact_write_items(TransactItems=writes)
        except ClientError as error:
            reasons = cast("list[Item]", error.response.get("CancellationReasons", []))
            if any(reason.get("Code") in _LOST_RACE for reason in reasons):
                return False
            raise
        return True


def _times(since: float, until: float) -> tuple[str, str]:
    return sortable(since), f"{sortable(until)}#~"


def _if_readable(kind: type[table_layout.T], item: Item) -> table_layout.T | None:
    with suppress(CorruptError):
        return table_layout.unpack(kind, item) if item else None
    return None


def _readable_records(found: Iterator[Item]) -> Iterator[Record]:
    for item in found:
        with suppress(CorruptError):
            yield table_layout.unpack(Record, item)
