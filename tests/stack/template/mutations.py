"""Runs a rule on template.yaml, and on changed copies that the rule must reject."""

import json
from copy import deepcopy
from functools import cache
from pathlib import Path

import pytest

from trimtab.local.template import Template

ROOT = Path(__file__).parents[3]


def broken_by(**changes):
    """Makes a test of a function that asserts something of a template. Each change must make it fail alone."""

    def decorate(rule):
        @pytest.mark.parametrize("change", [None, *changes.values()], ids=["as_written", *changes])
        def test(change):
            template = deepcopy(_as_written())
            if change is None:
                rule(template)
                return
            change(template.document)
            with pytest.raises(AssertionError):
                rule(template)

        return test

    return decorate


def put(path, value):
    """A path is a resource and then keys of its properties, with dots between. One from the top starts with /."""

    def change(document):
        node, key = _locate(document, path)
        node[key] = value

    return change


def drop(path):
    def change(document):
        node, key = _locate(document, path)
        del node[key]

    return change


def grant(holder, action, resource="*", **more):
    return add_statement(holder, {"Effect": "Allow", "Action": action, "Resource": resource, **more})


def add_statement(holder, statement):
    def change(document):
        policies = (n for n in _nodes(document["Resources"][holder]) if "Statement" in n)
        policy = next(each for each in policies if "Principal" not in each["Statement"][0])
        policy["Statement"].append(statement)

    return change


def amend(action, **fields):
    """Sets fields of every statement that names the action."""

    def change(document):
        statements = [each for each in _nodes(document) if "Effect" in each]
        named = [each for each in statements if f'"{action}"' in json.dumps(each.get("Action"))]
        assert named, f"no statement names {action}"
        for statement in named:
            statement.update(fields)

    return change


def properties(template, kind):
    """The properties of each resource of that type, as they are written."""
    resources = template.document["Resources"]
    return {name: resources[name].get("Properties", {}) for name in template.resources(kind)}


@cache
def _as_written():
    """The state machine's definition is put in line, so that a change can reach it too."""
    template = Template.load()
    for machine in properties(template, "AWS::Serverless::StateMachine").values():
        machine["Definition"] = json.loads((ROOT / machine.pop("DefinitionUri")).read_text())
    return template


def _locate(document, path):
    first, *rest = path.split(".")
    keys = [first[1:], *rest] if first.startswith("/") else ["Resources", first, "Properties", *rest]
    *parents, last = (int(key) if key.isdigit() else key for key in keys)
    for key in parents:
        document = document[key]
    return document, last


def _nodes(node):
    if isinstance(node, dict):
        yield node
        yield from _nodes(list(node.values()))
    elif isinstance(node, list):
        for each in node:
            yield from _nodes(each)
