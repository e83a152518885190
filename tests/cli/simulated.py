"""Runs the commands that read a fleet against a story, with no emulator of AWS."""

import json
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from tests.cli.driving import run


def shown(story, *arguments, exits=0):
    """What the command prints. Of `doctor`'s checks, only those that ask nothing of AWS are run."""
    connection = SimpleNamespace(
        ports=story.ports, load=story.store.load, clients=None, stack=SimpleNamespace(name="trimtab")
    )
    with ExitStack() as stack:
        stack.enter_context(
            patch(f"trimtab.cli.commands.{arguments[0]}.connect", lambda choice: nullcontext(connection))
        )
        stack.enter_context(patch("trimtab.cli.commands.status._zones", return_value={}))
        stack.enter_context(patch("trimtab.cli.views.doctor.examine", return_value=()))
        result = run(*arguments, exits=exits)
    return result.stdout if exits < 2 else result.stderr


def data(story, *arguments, exits=0):
    return json.loads(shown(story, *arguments, "--json", exits=exits))


def line(text, label):
    """The one line of `status` or `why` that has this label."""
    (found,) = (each[13:] for each in text.splitlines() if each[:13] == f"  {label:<10} ")
    return found
