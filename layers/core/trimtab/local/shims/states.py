"""State machines that really run, and wait on the local clock."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from moto.core.config import default_user_config
from moto.stepfunctions.parser.asl.component.common.retry import retrier_decl
from moto.stepfunctions.parser.asl.component.state.exec.state_task import lambda_eval_utils
from moto.stepfunctions.parser.asl.component.state.wait.wait_function.wait_function import WaitFunction
from moto.stepfunctions.parser.asl.eval.environment import Environment
from moto.stepfunctions.parser.asl.eval.program_state import ProgramStopped
from moto.stepfunctions.parser.backend.execution_worker import ExecutionWorker
from moto.stepfunctions.parser.models import stepfunctions_parser_backends
from moto.stepfunctions.responses import StepFunctionResponse

from trimtab.local.clock import Clock
from trimtab.local.shims.patching import serialized


@contextmanager
def running_state_machines(clock: Clock, client: Callable[[str], Any]) -> Iterator[None]:
    closed, set_error = threading.Event(), Environment.set_error

    def wait(_: WaitFunction, env: Any, wait_seconds: int) -> None:
        clock.wait(wait_seconds, env.program_state_event)

    def fail_unless_stopped(env: Environment, error: Any) -> None:
        """A stop in the middle of a state trips moto up. On AWS the execution stays ABORTED."""
        if not isinstance(env.program_state(), ProgramStopped):
            set_error(env, error)

    with (
        patch.dict(default_user_config["stepfunctions"], execute_state_machine=True),
        patch.object(WaitFunction, "_wait_interval", wait),
        patch.object(ExecutionWorker, "stop", _stop_once_started),
        patch.object(Environment, "set_error", fail_unless_stopped),
        patch.object(
            retrier_decl, "time", SimpleNamespace(sleep=lambda seconds: clock.wait(seconds, closed))
        ),
        # moto would build a client for every task, on a session that threads cannot share.
        patch.object(lambda_eval_utils, "boto_client_for", lambda service, **_: client(service)),
        serialized(StepFunctionResponse, "call_action", threading.RLock()),
    ):
        try:
            yield
        finally:
            for execution in running_executions():
                execution.stop(stop_date=None, error=None, cause="the local cloud closed")
            closed.set()


_moto_stop = ExecutionWorker.stop


def _stop_once_started(worker: Any, **details: Any) -> None:
    """moto cannot stop an execution until its thread has parsed the definition."""
    deadline = time.monotonic() + 10
    while worker.env is None and time.monotonic() < deadline:
        time.sleep(0.01)
    _moto_stop(worker, **details)


def running_executions() -> list[Any]:
    backends: list[Any] = [
        each for account in stepfunctions_parser_backends.values() for each in account.values()
    ]
    return [execution for backend in backends for execution in backend._get_executions("RUNNING")]
