"""Ports that go wrong at one chosen call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

from trimtab.ports import PortError, Ports, Priority, ThrottledError


class Mishap(StrEnum):
    CRASH_BEFORE = "crash_before"
    CRASH_AFTER = "crash_after"
    THROTTLE = "throttle"
    TIME_OUT = "time_out"  # the call takes effect, and its answer is lost
    INTERLEAVE = "interleave"  # others run between this call and the one before


class Throttling(StrEnum):
    """Which changes a rate limit turns away."""

    SHRINKING = "shrinking"  # those that can wait for growth
    MOST = "most"  # two of every three
    ALL = "all"


class Crash(BaseException):
    """The function is killed, so no handler of its own gets to run."""


def sabotaged(ports: Ports, mishap: Mishap, at_call: int, meanwhile: Callable[[], None]) -> Ports:
    calls = -1

    def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal calls
            calls += 1
            return (
                _go_wrong(mishap, lambda: method(*arguments), meanwhile)
                if calls == at_call
                else method(*arguments)
            )

        return call

    proxy = partial(_proxy, wrap=wrap)
    return replace(
        ports,
        store=proxy(ports.store),
        compute=lambda spec: proxy(ports.compute(spec)),
        traffic=lambda fleet: proxy(ports.traffic(fleet)),
        metrics=proxy(ports.metrics),
        drainer=proxy(ports.drainer),
        outside=proxy(ports.outside),
    )


def throttled(ports: Ports, which: Throttling) -> Ports:
    """As on AWS, only a call to the compute or the router draws on a rate, and only within a change."""
    changes, calls = list[Priority](), count()

    @contextmanager
    def paced(priority: Priority) -> Iterator[None]:
        changes.append(priority)
        try:
            yield
        finally:
            changes.pop()

    def is_refused() -> bool:
        if which is Throttling.MOST:
            return bool(next(calls) % 3 and changes)
        return bool(changes) and (which is Throttling.ALL or changes[-1] is Priority.LATER)

    def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            if is_refused():
                raise ThrottledError("injected")
            return method(*arguments)

        return call

    return replace(
        ports,
        compute=lambda spec: _proxy(ports.compute(spec), wrap),
        traffic=lambda fleet: _proxy(ports.traffic(fleet), wrap),
        paced=paced,
    )


def _proxy(port: Any, wrap: Callable[[Any], Any]) -> Any:
    methods = {name: getattr(port, name) for name in dir(port) if not name.startswith("_")}
    return port and SimpleNamespace(**{name: wrap(each) for name, each in methods.items() if callable(each)})


def _go_wrong(mishap: Mishap, call: Callable[[], Any], meanwhile: Callable[[], None]) -> Any:
    if mishap is Mishap.INTERLEAVE:
        meanwhile()
        return call()
    if mishap in (Mishap.CRASH_AFTER, Mishap.TIME_OUT):
        call()
    if mishap in (Mishap.CRASH_BEFORE, Mishap.CRASH_AFTER):
        raise Crash
    raise PortError(f"injected: {mishap}")
