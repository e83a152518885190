"""Keep a stack's changes within its share of AWS's rate limits.

Listings are never held back. Their rates are taken off the share, and changes draw on token buckets that fill with
what is left. The buckets are in the stack's table, so every tick and drain sees the same ones.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from botocore.exceptions import BotoCoreError

from trimtab.aws.rates import LIMITS, tokens_for
from trimtab.model.config.compute import FLEET_TAG
from trimtab.ports import PortError, Priority

DEFAULT_PERCENT = 80
# Changes get this part of the share however much the listings take, or a crowded stack could never change.
LEAST_FOR_CHANGES = 0.125
# A change that can wait must leave this part of a bucket, so that growth finds tokens at once.
KEPT_FOR_GROWTH = 0.25
# In all, one tick waits this long for tokens before it leaves its other changes to the next tick.
PATIENCE_S = 6
# A change that has begun is not turned away. Each of its further calls waits at most this long.
LONGEST_WAIT_S = 10
# A launch takes many tokens at once, so one that is turned away holds a place in line. Its fleet's ticks renew that.
LAUNCHED, PLACE_LASTS_S = "ec2_run_instances", 100
_MOST_TRIES = 5
_READS = ("Describe", "Get", "List")


class OverShareError(BotoCoreError):
    fmt = "the stack is using its share of AWS's rate limit for {call}"


class PlaceInLine(NamedTuple):
    """A fleet that waits to launch instances."""

    instances: float
    since: float
    renewed_at: float


class Usage(NamedTuple):
    """What is stored for one of AWS's services."""

    full_at: Mapping[str, float]  # when each limit's bucket will be full again
    places: Mapping[str, PlaceInLine]  # by fleet
    version: int


class Buckets(Protocol):
    def listings_per_s(self) -> Mapping[str, float]:
        """The tokens that the stack's ticks take each second, by limit."""

    def read(self, service: str) -> Usage: ...

    def write(self, service: str, usage: Usage) -> bool:
        """Return False, and write nothing, if what is stored is no longer at `usage.version`."""


@dataclass
class _Change:
    pacer: "Pacer"
    priority: Priority
    admitted: set[str] = field(default_factory=set)  # the limits that it has drawn on
    begun: bool = False  # it has made a call that changes something
    instances: float = 0  # how many it has asked EC2 to launch


_change: ContextVar[_Change | None] = ContextVar("change", default=None)


def pace_call(params: Mapping[str, Any], model: Any, **_: object) -> None:
    """botocore calls this before each call. Outside `Pacer.paced`, it does nothing."""
    service = model.service_model.service_name
    if (change := _change.get()) is None or not (tokens := tokens_for(service, model.name, params)):
        return
    # To turn a change away halfway would waste the tokens that it has taken. On a busy limit, none would ever finish.
    insists = change.begun or not change.admitted.isdisjoint(tokens)
    tags = (tag for each in params.get("TagSpecifications", ()) for tag in each["Tags"])
    launcher = next((tag["Value"] for tag in tags if tag["Key"] == FLEET_TAG), "")
    if not change.pacer.take(service, tokens, None if insists else change.priority, launcher) and not insists:
        raise OverShareError(call=model.name)
    change.admitted.update(tokens)
    change.instances = tokens.get(LAUNCHED, 0)
    change.begun |= not model.name.startswith(_READS)


def return_unused(parsed: Mapping[str, Any], **_: object) -> None:
    """botocore calls this after RunInstances. Tries in a full zone must not use up the tokens for other zones."""
    if (change := _change.get()) and (unused := change.instances - len(parsed.get("Instances", ()))) > 0:
        change.pacer.take("ec2", {LAUNCHED: -unused}, None)


@dataclass
class Pacer:
    """One of these serves one invocation of a function."""

    buckets: Buckets
    share: float
    clock: Callable[[], float]
    sleep: Callable[[float], object]
    _waited_s: float = 0.0

    @contextmanager
    def paced(self, priority: Priority) -> Iterator[None]:
        token = _change.set(_Change(self, priority))
        try:
            yield
        finally:
            _change.reset(token)

    def take(
        self, service: str, tokens: Mapping[str, float], priority: Priority | None, launcher: str = ""
    ) -> bool:
        """Take the tokens and wait until they are due, or return False. With no priority, they are always taken.

        `launcher` is the fleet that asks, if the call launches instances.
        """
        patience_s = max(0, PATIENCE_S - self._waited_s) if priority is Priority.FIRST else 0
        with suppress(PortError):
            for _ in range(_MOST_TRIES):
                usage, now = self.buckets.read(service), self.clock()
                places = {
                    name: each for name, each in usage.places.items() if now - each.renewed_at < PLACE_LASTS_S
                }
                known = places.pop(launcher, None)
                own = PlaceInLine(tokens.get(LAUNCHED, 0), known.since if known else now, now)
                ahead = self._ahead_of(own, places.values()) if launcher else 0
                full_at, wait_s = self._draw(service, usage.full_at, tokens, priority, ahead)
                if priority is None or wait_s <= patience_s:
                    if self.buckets.write(service, usage._replace(full_at=full_at, places=places)):
                        self._waited_s += wait_s
                        self.sleep(min(wait_s, LONGEST_WAIT_S))
                        return True
                elif (
                    not launcher
                    or (known and now - known.renewed_at < PLACE_LASTS_S / 4)
                    or self.buckets.write(service, usage._replace(places=places | {launcher: own}))
                ):
                    return False
            return False
        return True  # trouble with the table must not stop a change, and AWS still enforces its own limits

    def _ahead_of(self, own: PlaceInLine, others: Collection[PlaceInLine]) -> float:
        """How many instances go first: those that would be launched sooner if all fleets got tokens equally fast."""
        each_s = (1 + len(others)) / (self.share * LIMITS["ec2"][LAUNCHED].per_s)
        met_at = own.since + own.instances * each_s
        return sum(other.instances for other in others if other.since + other.instances * each_s < met_at)

    @cached_property
    def _listings_per_s(self) -> Mapping[str, float]:
        return self.buckets.listings_per_s()

    def _draw(
        self,
        service: str,
        full_at: Mapping[str, float],
        tokens: Mapping[str, float],
        priority: Priority | None,
        ahead: float,
    ) -> tuple[dict[str, float], float]:
        """The buckets after the draw, and how long it is until they hold the tokens."""
        now, after, wait_s = self.clock(), dict(full_at), 0.0
        for name, count in tokens.items():
            limit = LIMITS[service][name]
            burst, share_per_s = self.share * limit.burst, self.share * limit.per_s
            per_s = max(share_per_s - self._listings_per_s.get(name, 0), LEAST_FOR_CHANGES * share_per_s)
            burst *= max(per_s / share_per_s, 1 / 2)  # listings come unevenly, and need some of the burst too
            # The debt is bounded, so that neither a wrong clock nor a long change closes a bucket for long.
            until_full_s = min(
                max(0, full_at.get(name, now) - now), max(burst, count) / per_s + 6 * LONGEST_WAIT_S
            )
            kept = ahead * (name == LAUNCHED) + KEPT_FOR_GROWTH * burst * (priority is Priority.LATER)
            needed = min(burst, count + kept)
            wait_s = max(wait_s, until_full_s - (burst - needed) / per_s) if count > 0 else wait_s
            after[name] = now + until_full_s + count / per_s
        return after, wait_s
