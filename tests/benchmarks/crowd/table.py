"""As much of DynamoDB as the handlers use. moto is too slow for a hundred fleets."""

import re
from collections import defaultdict

from tests.benchmarks.crowd.api import AwsError


class Table:
    def __init__(self):
        self.items = defaultdict(dict)  # by partition, and then by sort key

    def query(self, **asked):
        values = {name: value["S"] for name, value in asked["ExpressionAttributeValues"].items()}
        found = sorted(self.items[values[":pk"]].items(), reverse=not asked.get("ScanIndexForward", True))
        return {
            "Items": [
                item for sort, item in found if values.get(":low", "") <= sort <= values.get(":high", "~")
            ]
        }

    def put_item(self, **asked):
        partition, sort = self._checked(asked)
        # The log is only ever read back after a lost state, so its bodies need not fill the memory.
        self.items[partition][sort] = asked["Item"] | (
            {"body": {"B": b""}} if partition.startswith("log#") else {}
        )

    def delete_item(self, **asked):
        partition, sort = self._checked(asked)
        self.items[partition].pop(sort, None)

    def update_item(self, **asked):
        partition, sort = self._checked(asked)
        item = self.items[partition].setdefault(sort, dict(asked["Key"]))
        for name, keeps, value in re.findall(
            r"#?(\w+) = (if_not_exists\(\S+ )?(:\w+)", asked["UpdateExpression"]
        ):
            if not (keeps and name in item):
                item[name] = asked["ExpressionAttributeValues"][value]
        return {"Attributes": dict(item)}

    def batch_write_item(self, **asked):
        for requests in asked["RequestItems"].values():
            for each in requests:
                self.delete_item(**each["DeleteRequest"])

    def transact_write_items(self, **asked):
        writes = [next(iter(each.items())) for each in asked["TransactItems"]]
        if not all(self._holds(write) for _, write in writes):
            raise AwsError(
                "TransactionCanceledException", CancellationReasons=[{"Code": "ConditionalCheckFailed"}]
            )
        for kind, write in writes:
            {"Put": self.put_item, "Delete": self.delete_item, "ConditionCheck": dict}[kind](**write)

    def _checked(self, asked):
        if not self._holds(asked):
            raise AwsError("ConditionalCheckFailedException")
        return _place(asked)

    def _holds(self, asked):
        partition, sort = _place(asked)
        item = self.items[partition].get(sort, {})

        def holds(clause):
            if found := re.fullmatch(r"attribute_(not_)?exists\((\w+)\)", clause):
                return (found[2] in item) != bool(found[1])
            name, value = clause.split(" = ")
            return item.get(name) == asked["ExpressionAttributeValues"][value]

        return "ConditionExpression" not in asked or any(
            map(holds, asked["ConditionExpression"].split(" OR "))
        )


def _place(asked):
    key = asked.get("Key") or asked["Item"]
    return key["pk"]["S"], key["sk"]["S"]
