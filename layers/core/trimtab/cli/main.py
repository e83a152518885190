"""The `trimtab` command. A subcommand's module is imported only when it runs, so help is instant."""

import os
from importlib import import_module
from typing import Any

import click

from trimtab.cli.output import Failure

# Each is `trimtab.cli.commands.<name>.command`. The summaries live here so that listing them imports nothing.
SECTIONS = {
    "Try it, with no AWS account": {
        "demo": "Watch a fleet grow and shrink on this machine.",
        "validate": "Check a fleet file, and show it with its defaults.",
        "schema": "Print a JSON Schema of fleet files, for editors.",
        "probe": "Read a signal from a metrics page, as a tick would.",
        "plan": "Show the cheapest mix of pools for a load.",
        "backtest": "Replay recorded traffic against a fleet file.",
        "drill": "Test the control loop against injected faults.",
    },
    "Install and adopt": {
        "deploy": "Build and deploy the stack through SAM.",
        "init": "Write a fleet file from what is in your account.",
        "apply": "Create or update a fleet from its file.",
        "doctor": "Check a fleet's setup, with a fix for each fault.",
        "report": "Compare what trimtab would have run with what ran.",
        "takeover": "Take a group over from AWS's own scaling.",
    },
    "Watch and ask why": {
        "status": "Show each fleet's size, replicas and last reason.",
        "why": "Explain a decision in words and numbers.",
        "history": "List a fleet's changes.",
        "replay": "Make a past decision again, with other settings.",
        "replicas": "List serving endpoints, for a router of your own.",
        "metrics": "Print or serve the autoscaler's own metrics.",
    },
    "Steer": {
        "pin": "Hold a fleet at a size for a while.",
        "unpin": "End a pin early.",
        "pause": "Stop all changes, or scale-in only, for a while.",
        "resume": "End a pause early.",
        "drain": "Drain and remove one replica.",
        "wake": "Wake a fleet from zero.",
        "demand": "Set, show or clear a fleet's pending work.",
        "rollout": "Follow a change of version, or take it back.",
        "tick": "Run one tick now, and show what it decided.",
    },
    "Leave": {
        "handback": "Give a group back to AWS's own scaling.",
        "delete": "Stop managing a fleet: drain it, or leave it running.",
        "uninstall": "Remove the stack, and keep or drain its fleets.",
        "leaks": "Find what trimtab left behind, from tags alone.",
    },
    "On a replica": {
        "agent": "Run a server: register it, watch it and drain it.",
    },
}
COMMANDS = [name for section in SECTIONS.values() for name in section]


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"trimtab.cli.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], COMMANDS, n=1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, summaries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("TRIMTAB_DEBUG"):
                raise
            raise Failure(
                f"unexpected {type(error).__name__}: {error} (set TRIMTAB_DEBUG=1 to see where)"
            ) from error


@click.group("trimtab", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trimtab")
def main() -> None:
    """A serverless autoscaler for model servers and HTTP services on plain AWS.

    \b
    Example:
      trimtab validate chat.yaml
      trimtab apply chat.yaml
      trimtab status chat
    """
