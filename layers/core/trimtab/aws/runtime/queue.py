"""Slots as SQS messages, each delayed until it is due."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.aws.clients import Clients, port_errors
from trimtab.ports import PortError

_MESSAGES_PER_CALL = 10
_LONGEST_DELAY_S = 900


@dataclass(frozen=True, slots=True)
class TickQueue:
    clients: Clients
    url: str
    clock: Callable[[], float]

    def send(self, slots: Sequence[tuple[str, float]]) -> list[str]:
        """Send every (fleet, due) that can be sent, and say what went wrong with the rest."""
        failures = []
        for start in range(0, len(slots), _MESSAGES_PER_CALL):
            batch = slots[start : start + _MESSAGES_PER_CALL]
            try:
                failures += self._send_batch(batch)
            except PortError as error:
                failures += [f"{fleet}: {error}" for fleet, _ in batch]
        return failures

    def _send_batch(self, batch: Sequence[tuple[str, float]]) -> list[str]:
        now = self.clock()
        entries: list[Any] = [
            {
                "Id": str(index),
                "MessageBody": json.dumps({"fleet": fleet, "due": due}),
                "DelaySeconds": min(max(math.ceil(due - now), 0), _LONGEST_DELAY_S),
            }
            for index, (fleet, due) in enumerate(batch)
        ]
        with port_errors("queueing ticks"):
            answer = self.clients.sqs.send_message_batch(QueueUrl=self.url, Entries=entries)
        return [f"{batch[int(each['Id'])][0]}: {each['Code']}" for each in answer.get("Failed", ())]
