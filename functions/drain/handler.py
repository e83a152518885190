"""One step of a drain, for the state machine.

An upgrade replaces a function's code and its layer by separate calls, and a step that fails between them ends its
execution. So this file uses only import paths that the last release's layer has too, and makes its own
logger.
"""

from typing import Any

from aws_lambda_powertools import Logger

from trimtab import wiring
from trimtab.aws.deadline import within_timeout
from trimtab.control.drain import advance


def handler(event: object, context: object) -> Any:
    codec = wiring.progress_codec()
    with within_timeout(context):
        progress = advance(wiring.build_ports(wiring.Settings.from_env()), codec.validate_python(event))
    answer = codec.dump_python(progress, mode="json")
    Logger(service="trimtab", location=None).info(
        "drain", extra=answer | {"members": len(answer.get("members", ()))}
    )
    return answer
