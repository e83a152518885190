"""What every command shares: output, errors and exit status."""

import json
import re
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.console import Console

# Control characters other than tab and newline, direction overrides, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class Failure(click.ClickException):
    """The input was fine and the command could not do its work."""

    exit_code = 1

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"Error: {printable(self.message)}", file=file, err=True)


class BadInput(Failure):
    """The user must change an argument or a file."""

    exit_code = 2


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, allow_nan=False))


def say(text: str = "", style: str | None = None) -> None:
    """Print a line unwrapped, so that a command or an ARN in it can be copied."""
    console().print(text, style=style, soft_wrap=True)


def in_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def say_columns(rows: Sequence[Sequence[str]]) -> None:
    """One unbroken line each, however narrow the terminal, so that grep and awk can read them."""
    for line in in_columns(rows):
        say(line)


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)


def console(*, stderr: bool = False) -> "Console":
    """Strings, table cells included, print as they are: never as markup. Style with `style=` or `Text`."""
    from rich.console import Console
    from rich.text import Text

    class LiteralConsole(Console):
        def render_str(self, text: str, **options: Any) -> Text:
            return super().render_str(printable(text), **options)

    return LiteralConsole(stderr=stderr, markup=False, emoji=False, highlight=False)
