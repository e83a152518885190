"""Lambda invocations that run Python handlers in this process."""

import json
import sys
import threading
import time
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, field
from io import StringIO
from typing import Any, NamedTuple, TextIO, cast

from moto.awslambda.models import LambdaBackend
from moto.core.models import DEFAULT_ACCOUNT_ID

from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION
from trimtab.local.shims.patching import around

Handler = Callable[[Any, Any], Any]

_log: ContextVar[deque[str] | None] = ContextVar("log", default=None)


def function_arn(name: str) -> str:
    return f"arn:aws:lambda:{REGION}:{DEFAULT_ACCOUNT_ID}:function:{name}"


class Reply(NamedTuple):
    payload: str
    failed: bool


@dataclass(frozen=True, slots=True)
class Context:
    function_name: str
    invoked_function_arn: str
    ends_at: float
    function_version: str = "$LATEST"
    memory_limit_in_mb: int = 128
    aws_request_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self.ends_at - time.monotonic()) * 1000))


class Functions:
    def __init__(self, clock: Clock) -> None:
        self.log: deque[str] = deque(maxlen=5000)  # what the handlers printed
        self.errors: deque[str] = deque(maxlen=100)  # what they raised
        self._clock = clock
        self._handlers: dict[str, tuple[Handler, float]] = {}
        self._running = 0
        self._change = threading.Condition()

    def add(self, name: str, handler: Handler, timeout_s: float = 60) -> str:
        """Serve `handler` under this name, and return its ARN."""
        self._handlers[name] = (handler, timeout_s)
        return function_arn(name)

    @contextmanager
    def installed(self) -> Iterator[None]:
        with around(LambdaBackend, "invoke", self._serve), redirect_stdout(cast(TextIO, _Stdout(sys.stdout))):
            try:
                yield
            finally:
                # A handler that outlived the local cloud would run with the user's own credentials.
                with self._change:
                    self._handlers.clear()
                    self._change.wait_for(lambda: not self._running)

    def invoke(self, name: str, event: Any) -> Reply:
        with self._change:
            if name not in self._handlers:
                return Reply(json.dumps({"errorType": "ResourceNotFoundException"}), failed=True)
            handler, timeout_s = self._handlers[name]
            self._running += 1
        token = _log.set(self.log)
        try:
            with self._clock.working():
                result = handler(event, Context(name, function_arn(name), time.monotonic() + timeout_s))
            return Reply(json.dumps(result), failed=False)
        except Exception as error:
            self.log.append(traceback.format_exc())
            self.errors.append(f"{name}: {type(error).__name__}: {error}")
            return Reply(
                json.dumps({"errorType": type(error).__name__, "errorMessage": str(error)}), failed=True
            )
        finally:
            _log.reset(token)
            with self._change:
                self._running -= 1
                self._change.notify_all()

    def _serve(
        self, original: Any, backend: Any, function: str, qualifier: Any, body: Any, headers: Any, out: Any
    ) -> Any:
        name = function.rpartition(":function:")[2].partition(":")[0]
        if name not in self._handlers:
            return original(backend, function, qualifier, body, headers, out)
        event = json.loads(body or "{}")
        if headers.get("X-Amz-Invocation-Type") == "Event":
            threading.Thread(target=self.invoke, args=(name, event), daemon=True).start()
            return b""
        reply = self.invoke(name, event)
        if reply.failed:
            out["x-amz-function-error"] = "Unhandled"
        return reply.payload.encode()


@contextmanager
def captured() -> Iterator[StringIO]:
    """Collect what is printed in the block, except by handlers."""
    text = StringIO()
    with redirect_stdout(cast(TextIO, _Stdout(text))), redirect_stderr(text):
        yield text


class _Stdout:
    """Sends what a handler prints to the log, and the rest where it went before."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        log = _log.get()
        if log is None:
            return self._stream.write(text)
        log.append(text)
        return len(text)

    def flush(self) -> None:
        if _log.get() is None:
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
