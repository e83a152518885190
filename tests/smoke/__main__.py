"""`make smoke-aws`: one small run in the user's own account."""

import argparse
import re
import secrets
import signal
import sys
from contextlib import suppress

import boto3
import click
from botocore.exceptions import BotoCoreError, ClientError

from tests.smoke import consent, parts, questions, stacks
from tests.smoke.cleanup import clean_up, clear_fleets
from tests.smoke.report import Result, report
from tests.smoke.run import Run, SmokeError
from trimtab.ports import PortError

PARTS = {each.__name__: each for each in (parts.alb, parts.asg, parts.ecs, parts.warm, parts.resource)}
PARTS["questions"] = questions.ask_all
_PREFIX = "trimtab-smoke-"
_AWS_ERRORS = (BotoCoreError, ClientError)
_FAILURES = (*_AWS_ERRORS, SmokeError, PortError, click.ClickException)


def main(earlier=None, chosen=""):
    """Given the name of an earlier run, it only removes what that left."""
    name = earlier or _PREFIX + secrets.token_hex(4)
    try:
        if not re.fullmatch(_PREFIX + "[0-9a-f]{8}", name):
            raise consent.RefusedError(f"{name} is not the name of a smoke run, like {_PREFIX}0123abcd")
        names = _names(chosen)
        consent.check_attended()
        if not earlier:
            consent.check_equipped()
        session = boto3.Session()
        consent.ask(session, name, consent.REMOVAL if earlier else consent.offer(names))
    except (consent.RefusedError, *_AWS_ERRORS) as error:
        return f"Not started: {error}."
    except KeyboardInterrupt:
        return "Not started."
    run, results = Run(session, name), []
    try:
        if not earlier:
            print(f"If this is killed, the stack runs on and is billed until you run: {_remedy(name)}")
            _play(run, names, results)
    finally:
        if results:  # now as well, since cleaning up is slow
            print(f"\n{report(session.region_name, results)}\n")
        results.append(_finish(run))
        if not earlier:
            print(f"\nThis report names nothing in your account:\n\n{report(session.region_name, results)}")
    failed = [each.step for each in results if each.outcome != "passed"]
    return f"Failed: {', '.join(failed)}." if failed else 0


def _names(chosen):
    wanted = set(re.findall(r"[^\s,]+", chosen.lower())) or PARTS.keys()
    if unknown := sorted(wanted - PARTS.keys()):
        raise consent.RefusedError(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    return [each for each in PARTS if each in wanted]


def _play(run, names, results):
    """A part that fails does not keep the next from running."""
    results.append(_attempt(run, "deploy", lambda run: stacks.deploy(run, names)))
    if results[-1].outcome == "passed":
        for name in names:
            results.append(_attempt(run, name, _tidily(name)))
            if results[-1].outcome == "stopped":
                break


def _tidily(name):
    def part(run):
        clear_fleets(run.session, run.name, run.store)
        try:
            PARTS[name](run)
        except _FAILURES:
            with suppress(*_FAILURES):  # which would hide why the part failed
                if run.store.load(name):
                    run.notes += run.failed_checks(name)
                    run.trimtab("status", name)  # the table goes with the stack
            raise

    return part


def _attempt(run, step, action):
    print(f"\n== {step}", flush=True)
    run.notes, began, outcome = [], run.clock(), "passed"
    try:
        action(run)
    except (KeyboardInterrupt, click.Abort):
        outcome = "stopped"
    except _FAILURES as error:
        print(f"Problem: {error}", file=sys.stderr)
        run.notes.append(str(error))
        outcome = "FAILED"
    return Result(step, outcome, run.clock() - began, tuple(run.notes))


def _finish(run):
    began = run.clock()
    try:
        left = clean_up(run.session, run.name)
    except KeyboardInterrupt:
        left = ["the clean-up was interrupted"]
    for problem in left:
        print(f"Problem: {problem}", file=sys.stderr)
    print(f"To finish cleaning up, run: {_remedy(run.name)}" if left else "No instance or stack is left.")
    return Result("clean-up", "FAILED" if left else "passed", run.clock() - began, tuple(left))


def _remedy(name):
    return f"make smoke-aws CLEAN={name}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", nargs="?", help="the name of an earlier run, to remove what it left")
    parser.add_argument("--parts", dest="chosen", default="", help=f"some of {','.join(PARTS)}")
    sys.exit(main(**vars(parser.parse_args())))
