"""One step of a drain, for the state machine."""

from typing import Any

from trimtab import wiring
from trimtab.aws.deadline import within_timeout
from trimtab.aws.runtime.telemetry import logger
from trimtab.control.drain import advance


def handler(event: object, context: object) -> Any:
    codec = wiring.progress_codec()
    with within_timeout(context):
        progress = advance(wiring.build_ports(wiring.Settings.from_env()), codec.validate_python(event))
    answer = codec.dump_python(progress, mode="json")
    logger().info("drain", extra=answer)
    return answer
