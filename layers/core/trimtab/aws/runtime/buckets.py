"""The token buckets that pace a stack's changes, in its table."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from botocore.exceptions import ClientError

from trimtab.aws.clients import error_code, port_errors
from trimtab.aws.pacing import PlaceInLine, Usage
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.runtime.table_layout import RATES, REGISTRY, key, number, whole

# For a fleet that an earlier release stored, and that has not been edited since.
_USUAL_LISTINGS = '{"ec2_describe": 1, "elb": 1}'


@dataclass(frozen=True, slots=True)
class DynamoBuckets:
    store: DynamoStore

    def listings_per_s(self) -> Mapping[str, float]:
        rates = defaultdict[str, float](float)
        with port_errors("listing the fleets"):
            for item in self.store.query(REGISTRY):
                for limit, tokens in json.loads(item.get("listings", {}).get("S", _USUAL_LISTINGS)).items():
                    rates[limit] += tokens / float(item["interval"]["N"])
        return rates

    def read(self, service: str) -> Usage:
        with port_errors("reading the stack's use of AWS's rates"):
            item = next(self.store.query(RATES, between=(service, service)), {})
        full_at, places = json.loads(item.get("buckets", {}).get("S", "[{}, {}]"))
        return Usage(
            full_at, {fleet: PlaceInLine(*each) for fleet, each in places.items()}, whole(item, "version")
        )

    def write(self, service: str, usage: Usage) -> bool:
        with port_errors("recording the stack's use of AWS's rates"):
            try:
                self.store.clients.dynamodb.update_item(
                    TableName=self.store.table,
                    Key=key(RATES, service),
                    UpdateExpression="SET #buckets = :buckets, version = :next",
                    ConditionExpression="attribute_not_exists(version) OR version = :version",
                    ExpressionAttributeNames={"#buckets": "buckets"},
                    ExpressionAttributeValues={
                        ":buckets": {"S": json.dumps([usage.full_at, usage.places])},
                        ":version": number(usage.version),
                        ":next": number(usage.version + 1),
                    },
                )
            except ClientError as error:
                if error_code(error) != "ConditionalCheckFailedException":
                    raise
                return False
        return True
