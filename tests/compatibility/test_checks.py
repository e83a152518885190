"""Each check fails when something released is taken away, and passes when something is added."""

import inspect
import itertools
import sys

import click
import pytest

from tests.compatibility import commands, fleet_file, imports, json_keys, runs, settings, signatures, stack
from tests.compatibility.released import read
from tests.compatibility.terminal import terminal
from trimtab import Recommender, _moved
from trimtab.cli.commands import plan, status
from trimtab.local import workloads

FIRST = "0.1.0"
SIGNATURES = [
    *(
        "()",
        "(a)",
        "(b)",
        "(a=...)",
        "(a, /)",
        "(*, a)",
        "(*, a=...)",
        "(*rest)",
        "(**more)",
        "(*rest, **more)",
    ),
    *(
        "(a, b)",
        "(b, a)",
        "(a, b=...)",
        "(a=..., b=...)",
        "(a, *, b)",
        "(a, *, b=...)",
        "(a, *rest)",
        "(a, **more)",
    ),
]


def broken_imports(prefix):
    return imports.broken(
        {name: was for name, was in read(FIRST, "imports").items() if name.startswith(prefix)}
    )


def broken_commands():
    return settings.broken(read(FIRST, "commands"), commands.surface())


def broken_plan_keys():
    with terminal() as shell:
        runs.plan(shell)
    released = [name for name in read(FIRST, "json_keys") if name.startswith("plan FILE --load N: ")]
    return json_keys.broken(released, json_keys.surface(shell.printed))


def test_a_removed_name_is_caught(monkeypatch):
    monkeypatch.delattr(workloads, "ecs_service")
    (problem,) = broken_imports("trimtab.local.workloads")
    assert problem.startswith("trimtab.local.workloads:ecs_service: is gone")


def test_an_old_path_that_is_no_longer_forwarded_is_caught(monkeypatch):
    monkeypatch.delitem(_moved.MOVED, "control.pins")
    monkeypatch.delitem(sys.modules, "trimtab.control.pins", raising=False)
    assert "No module named 'trimtab.control.pins'" in broken_imports("trimtab.control.pins")[0]


def test_a_removed_method_is_caught(monkeypatch):
    monkeypatch.delattr(Recommender, "wake")
    (problem,) = broken_imports("trimtab:Recommender")
    assert problem.startswith("trimtab:Recommender.wake: is gone")


def test_a_removed_parameter_is_caught_and_a_new_optional_one_is_not(monkeypatch):
    monkeypatch.setattr(Recommender, "wake", lambda self: None)
    (problem,) = broken_imports("trimtab:Recommender")
    assert "`time` is no longer taken" in problem
    monkeypatch.setattr(Recommender, "wake", lambda self, time, why="": None)
    assert broken_imports("trimtab:Recommender") == []


def accepted_calls(text):
    """Python's own verdict on some calls, as the number of positional arguments and the keywords of each."""
    signature, accepted = inspect.Signature(signatures.parsed(text)), set()
    for count, names in itertools.product(range(4), ("", "a", "b", "ab", "c")):
        try:
            signature.bind(*range(count), **dict.fromkeys(names))
        except TypeError:
            continue
        accepted.add((count, names))
    return accepted


def test_no_change_of_parameters_passes_if_python_would_refuse_an_old_call():
    for was, now in itertools.product(SIGNATURES, repeat=2):
        if not accepted_calls(was) <= accepted_calls(now):
            assert list(signatures.broken_calls(was, now)), (was, now)


def test_swapped_parameters_are_caught_though_a_call_would_bind():
    assert list(signatures.broken_calls("(a=..., b=...)", "(b=..., a=...)"))


@pytest.mark.parametrize(
    ("was", "now"),
    [("(a)", "(a=...)"), ("(a)", "(a, *, b=...)"), ("(a, /)", "(b)"), ("(a, *, b)", "(a, c=..., b=...)")],
)
def test_a_function_may_take_more_than_it_did(was, now):
    assert list(signatures.broken_calls(was, now)) == []


def test_a_removed_option_is_caught(monkeypatch):
    monkeypatch.setattr(
        status.command, "params", [each for each in status.command.params if each.name != "watch"]
    )
    assert broken_commands() == ["trimtab status --watch: is gone"]


@pytest.mark.parametrize(
    ("added", "problems"),
    [
        (click.Option(["--novel"]), []),
        (click.Option(["--novel"], required=True), ["trimtab status --novel: is new, and required"]),
    ],
)
def test_a_new_option_must_be_optional(monkeypatch, added, problems):
    monkeypatch.setattr(status.command, "params", [*status.command.params, added])
    assert broken_commands() == problems


def test_a_new_command_may_require_an_argument():
    today = commands.surface() | {"trimtab novel": "", "trimtab novel <1>": '{"required": true}'}
    assert settings.broken(read(FIRST, "commands"), today) == []


def test_a_removed_json_key_is_caught_and_a_new_one_is_not(monkeypatch):
    print_json = plan.print_json

    def print_edited(data):
        if data.get("zone_loss"):
            data["zone_loss"]["novel"] = data["zone_loss"].pop("subnet")
        print_json(data)

    monkeypatch.setattr(plan, "print_json", print_edited)
    assert broken_plan_keys() == ["plan FILE --load N: zone_loss.subnet is no longer printed"]


@pytest.mark.parametrize(
    ("section", "edit", "problem"),
    [
        ("Parameters", lambda each: each.pop("MetricSet"), "MetricSet: is gone"),
        ("Parameters", lambda each: each["MetricSet"].pop("Default"), "MetricSet: is now required"),
        (
            "Parameters",
            lambda each: each["MetricSet"]["AllowedValues"].remove("full"),
            "no longer allows ['full']",
        ),
        ("Parameters", lambda each: each["MetricSet"].update(Type="Number"), "was String and is Number"),
        ("Parameters", lambda each: each.update(Novel={"Type": "String"}), "Novel: is new, and required"),
        ("Outputs", lambda each: each.pop("TableName"), "Outputs.TableName: is gone"),
        ("Resources", lambda each: each.update(Novel=each.pop("Table")), "Resources.Table: is gone"),
    ],
)
def test_a_stack_that_offers_less_is_caught(section, edit, problem):
    template = stack.template()
    edit(template[section])
    (found,) = settings.broken(read(FIRST, "stack"), stack.surface(template))
    assert found.endswith(problem)


def test_a_stack_may_offer_more():
    template = stack.template()
    template["Parameters"]["Novel"] = {"Type": "String", "Default": ""}
    template["Parameters"]["MetricSet"]["AllowedValues"].append("novel")
    template["Outputs"]["Novel"] = {"Value": "1"}
    assert settings.broken(read(FIRST, "stack"), stack.surface(template)) == []


def test_a_removed_fleet_key_is_caught_and_a_new_section_is_not():
    schema = fleet_file.schema()
    del schema["$defs"]["Pool"]["properties"]["price"]
    schema["properties"]["novel"] = {
        "type": "object",
        "properties": {"url": {"type": "string"}},
        "required": ["url"],
    }
    assert settings.broken(read(FIRST, "fleet_file"), fleet_file.surface(schema)) == [
        "pools.*.price: is gone"
    ]
