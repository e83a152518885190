"""Send a fleet's alerts to SNS, and its alerts and changes of size to EventBridge."""

import html
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from trimtab.aws.clients import Clients, port_errors
from trimtab.ports import PortError

SOURCE = "trimtab"
SCALED, TROUBLE, RECOVERED = "Fleet Scaled", "Fleet Trouble", "Fleet Recovered"
LONGEST_SUBJECT, LONGEST_DETAIL = 99, 2000


@dataclass(frozen=True, slots=True)
class Message:
    fleet: str
    trouble: str
    cleared: bool
    since: float
    title: str
    detail: str  # this may quote AWS or a user
    command: str


@dataclass(frozen=True, slots=True)
class Announcer:
    clients: Clients
    stack: str

    def alert(self, topic: str, message: Message) -> None:
        """Email gets plain text. Every other subscriber gets the JSON that AWS's Slack integration requires."""
        word, since = "CLEARED" if message.cleared else "ALERT", datetime.fromtimestamp(message.since, UTC)
        subject = f"{word}: {message.fleet}, {message.trouble.replace('_', ' ')} (trimtab stack {self.stack})"
        had = "no longer has this trouble" if message.cleared else "has this trouble"
        lead = f"Fleet {message.fleet} {had}: {message.title}. It began at {since:%Y-%m-%d %H:%M} UTC."
        detail = "".join(each if each.isprintable() else " " for each in message.detail[:LONGEST_DETAIL])
        command = "" if message.cleared else self._command(message)
        content: dict[str, Any] = {"textType": "client-markdown", "title": _quoted(subject)}
        content["description"] = f"```{_quoted(f'{lead} {detail}'.strip())}```"
        content |= {"nextSteps": [f"`{command}`"]} if command else {}
        bodies = {
            "default": json.dumps({"version": "1.0", "source": "custom", "content": content}),
            "email": "\n\n".join(filter(None, (lead, detail, command and f"Next, run: {command}"))),
        }
        with port_errors(f"publishing an alert to {topic}"):
            self.clients.sns.publish(
                TopicArn=topic,
                Subject=subject[:LONGEST_SUBJECT],
                Message=json.dumps(bodies),
                MessageStructure="json",
            )

    def trouble_event(self, message: Message) -> None:
        detail = {"trouble": message.trouble, "since": message.since, "summary": message.title}
        advice = {} if message.cleared else {"detail": message.detail, "command": self._command(message)}
        self.event(RECOVERED if message.cleared else TROUBLE, message.fleet, detail | advice)

    def event(self, kind: str, fleet: str, detail: Mapping[str, Any]) -> None:
        body = json.dumps({"stack": self.stack, "fleet": fleet, **detail})
        with port_errors("publishing an event"):
            answer = self.clients.events.put_events(
                Entries=[{"Source": SOURCE, "DetailType": kind, "Detail": body}]
            )
        if answer.get("FailedEntryCount"):
            raise PortError(f"publishing an event failed: {answer['Entries'][0].get('ErrorCode')}")

    def _command(self, message: Message) -> str:
        region = self.clients.sns.meta.region_name
        return f"trimtab {message.command} {message.fleet} --stack {self.stack} --region {region}"


def _quoted(text: str) -> str:
    """Slack reads <...> as a link or a mention even inside a code block, which a backtick could end."""
    return html.escape(text, quote=False).replace("`", "'")
