"""The ways in which shims change moto."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch


def around(owner: type, method: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Have `owner.method(...)` call `wrapper(original, self, ...)`."""
    original = getattr(owner, method)
    return patch.object(owner, method, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def serialized(owner: type, method: str, lock: "threading.RLock") -> AbstractContextManager[Any]:
    """moto serves each request on its own thread, and locks nothing."""

    def locked(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with lock:
            return original(*args, **kwargs)

    return around(owner, method, locked)


def stepped(response: type, step: Callable[[], None], lock: "threading.RLock") -> AbstractContextManager[Any]:
    """Catch up with the clock before each call to a service, so that no answer waits for the background thread."""

    def caught_up(original: Callable[[Any], Any], call: Any) -> Any:
        with lock:
            step()
            return original(call)

    return around(response, "call_action", caught_up)
