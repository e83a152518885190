"""Selectors as PromQL writes them: a metric name, and matchers on its labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

METRIC_NAME = r"[a-zA-Z_:][a-zA-Z0-9_:]*"
MOST_GROUPS = 100

_SELECTOR = re.compile(rf"\s*({METRIC_NAME})\s*(?:\{{(.*)\}}\s*)?", re.DOTALL)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
_MATCHER = re.compile(rf"\s*([a-zA-Z_][a-zA-Z0-9_]*)\s*(=~|!~|!=|=)\s*({_QUOTED})\s*(?:,|\Z)")
_ESCAPES = {"\\": "\\", '"': '"', "'": "'", "n": "\n", "t": "\t"}


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def accepts(self, labels: Mapping[str, str]) -> bool:
        """As in Prometheus, an absent label is empty, and a pattern must match the whole value."""
        actual = labels.get(self.label, "")
        if self.operator.endswith("~"):
            matched = re.fullmatch(self.value, actual, re.DOTALL) is not None
        else:
            matched = actual == self.value
        return matched != self.operator.startswith("!")


@dataclass(frozen=True, slots=True)
class Selector:
    name: str
    matchers: tuple[Matcher, ...] = ()

    def accepts(self, labels: Mapping[str, str]) -> bool:
        return all(matcher.accepts(labels) for matcher in self.matchers)


@lru_cache(maxsize=256)
def parse_selector(text: str) -> Selector:
    """Parse a selector, or raise ValueError with a message that gives the fix."""
    whole = _SELECTOR.fullmatch(text)
    if not whole:
        raise ValueError(f'{text!r} is not a selector; write one metric, like jobs or jobs{{state="busy"}}')
    rest, matchers = (whole[2] or "").strip(), []
    while rest:
        found = _MATCHER.match(rest)
        if not found:
            raise ValueError(
                f'{rest!r} is not a label matcher; write it like state="busy", with =, !=, =~ or !~'
            )
        matchers.append(_checked(Matcher(found[1], found[2], _unquote(found[3]))))
        rest = rest[found.end() :].strip()
    return Selector(whole[1], tuple(matchers))


def _unquote(quoted: str) -> str:
    if quoted.startswith("`"):
        return quoted[1:-1]
    # Other escapes keep their backslash, so that "\d+" means what its writer expects.
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), quoted[1:-1])


def _checked(matcher: Matcher) -> Matcher:
    if matcher.operator.endswith("~"):
        # `re` compiles nested groups recursively. Limit the groups rather than catch RecursionError, because a
        # pattern that compiles here could still fail when it is compiled deeper in the call stack.
        if matcher.value.count("(") > MOST_GROUPS:
            raise ValueError(f"the pattern for {matcher.label} has over {MOST_GROUPS} groups; use fewer")
        try:
            re.compile(matcher.value)
        except (re.error, OverflowError, ValueError) as error:
            raise ValueError(
                f"{matcher.value!r} is not a regular expression ({error}); use = to match plain text"
            ) from None
    return matcher
