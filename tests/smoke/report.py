"""The report of a smoke run. It can be pasted into a bug, because it names nothing in the account."""

import platform
import re
import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

_PRIVATE = {
    r"(?<=failure message: )\S+": "ENCODED",
    r"arn:[^\s'\"]+": "ARN",
    r"https?://[^\s'\"]+|[\w.-]+\.amazonaws\.com\b": "ADDRESS",
    r"trimtab-smoke-[\w-]+": "NAME",
    r"\b[a-z]+-[0-9a-f]{8,}\b|\b[0-9a-f-]{32,36}\b|\b(?:AKIA|ASIA|AROA|AIDA)\w+": "ID",
    r"\b\d{12}\b": "ACCOUNT",
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b": "IP",
    re.escape(str(Path.home())) + r"(?=/)": "~",
}
LONGEST_LINE = 500


class Result(NamedTuple):
    step: str
    outcome: str
    seconds: float = 0
    lines: tuple[str, ...] = ()


def report(region, results):
    lines = [f"trimtab {version('trimtab')} smoke run, {region}, Python {platform.python_version()}"]
    for each in results:
        lines.append(f"{each.step:<10} {each.outcome:<8} {each.seconds / 60:4.1f} min")
        lines += ["    " + textwrap.shorten(_anonymous(line), LONGEST_LINE) for line in each.lines]
    return "\n".join(lines)


def _anonymous(text):
    for pattern, word in _PRIVATE.items():
        text = re.sub(pattern, word, text)
    return text
