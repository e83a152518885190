"""`make smoke-aws`: one small run in the user's own account."""

import re
import secrets
import signal
import sys

import boto3
import click
from botocore.exceptions import BotoCoreError, ClientError

from tests.smoke import consent, questions, run
from tests.smoke.cleanup import clean_up
from trimtab.ports import PortError

_PREFIX = "trimtab-smoke-"
_AWS_ERRORS = (BotoCoreError, ClientError)
_FAILURES = (*_AWS_ERRORS, run.SmokeError, PortError, click.ClickException)


def main(earlier=None):
    """Given the name of an earlier run, it only removes what that left."""
    name = earlier or _PREFIX + secrets.token_hex(4)
    try:
        if not re.fullmatch(_PREFIX + "[0-9a-f]{8}", name):
            raise consent.RefusedError(f"{name} is not the name of a smoke run, like {_PREFIX}0123abcd")
        consent.check_attended()
        if not earlier:
            consent.check_equipped()
        session = boto3.Session()
        consent.ask(session, name, consent.REMOVAL if earlier else consent.RUN)
    except (consent.RefusedError, *_AWS_ERRORS) as error:
        return f"Not started: {error}."
    except KeyboardInterrupt:
        return "Not started."
    problems = []
    try:
        if not earlier:
            print(f"If this is killed, the stack runs on and is billed until you run: {_remedy(name)}")
            network = run.deploy(session, name)
            run.exercise(session, name, network)
            problems += questions.ask_all(session, name, network)
    except (KeyboardInterrupt, click.Abort):
        problems.append("interrupted")
    except _FAILURES as error:
        problems.append(str(error))
    finally:
        _report(problems)  # now, since cleaning up is slow
        left = _finish(session, name)
    if problems or left:
        return f"Failed: {(problems or left)[0]}."
    print("Done." if earlier else "Passed: the fleet grew to three and drained.")
    return 0


def _finish(session, name):
    try:
        left = clean_up(session, name)
    except KeyboardInterrupt:
        left = ["the clean-up was interrupted"]
    _report(left)
    print(f"To finish cleaning up, run: {_remedy(name)}" if left else "No instance or stack is left.")
    return left


def _remedy(name):
    return f"make smoke-aws CLEAN={name}"


def _report(problems):
    for problem in problems:
        print(f"Problem: {problem}", file=sys.stderr)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(*sys.argv[1:2]))
