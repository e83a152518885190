"""Every command, each spelling of its options, and its arguments by position, as entries for `settings`."""

import click

from tests.compatibility.settings import detail
from trimtab.cli.main import main


def surface():
    return dict(_entries(click.Context(main, info_name="trimtab", **main.context_settings)))


def with_json(entries):
    """The commands that have --json, without the program's name."""
    return {
        name.removeprefix("trimtab ").removesuffix(" --json") for name in entries if name.endswith(" --json")
    }


def _entries(context):
    command, path = context.command, _path(context)
    yield path, ""
    parameters = command.get_params(context)
    for place, argument in enumerate((each for each in parameters if isinstance(each, click.Argument)), 1):
        yield f"{path} <{place}>", _facts(argument)
    for option in (each for each in parameters if isinstance(each, click.Option)):
        yield from (
            (f"{path} {spelling}", _facts(option)) for spelling in option.opts + option.secondary_opts
        )
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _entries(click.Context(command.get_command(context, name), context, name))


def _path(context):
    return f"{_path(context.parent)} {context.info_name}" if context.parent else context.info_name


def _facts(parameter):
    kind = parameter.type
    return detail(
        {
            "required": parameter.required,
            "takes": list(_forms(parameter)),
            "choices": sorted(map(str, kind.choices)) if isinstance(kind, click.Choice) else None,
            "least": getattr(kind, "min", None),
            "most": getattr(kind, "max", None),
        }
    )


def _forms(parameter):
    if isinstance(parameter, click.Option) and (parameter.is_flag or parameter.count):
        yield "no value"
    else:
        yield "a value" if parameter.nargs in (1, -1) else f"{parameter.nargs} values"
    if parameter.multiple or parameter.nargs == -1:
        yield "repeats"
    variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
    yield from (f"${name}" for name in variables)
