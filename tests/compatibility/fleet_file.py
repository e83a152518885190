"""The fleet file's keys, from its JSON Schema, as entries for `settings`.

`[]` stands for the items of a list, and `*` for a key that the user chooses, such as a pool's name.
"""

import json

from click.testing import CliRunner

from tests.compatibility.settings import detail
from trimtab.cli.main import main


def schema():
    return json.loads(CliRunner().invoke(main, ["schema"]).stdout)


def surface(document):
    entries = _inside("", [document], document["$defs"])
    return {name.removeprefix("."): facts for name, facts in entries}


def _entries(name, nodes, definitions, required=False):
    forms = [form for node in nodes for form in _forms(node, definitions)]
    yield name, detail({"required": required, "takes": _types(forms), "choices": _choices(forms)})
    yield from _inside(name, forms, definitions)


def _inside(name, forms, definitions):
    sections = [form for form in forms if "properties" in form]
    for key in {key for section in sections for key in section["properties"]}:
        nodes = [section["properties"][key] for section in sections if key in section["properties"]]
        required = all(key in section.get("required", ()) for section in sections)
        yield from _entries(f"{name}.{key}", nodes, definitions, required)
    items = [form.get("items") for form in forms]
    values = [form.get("additionalProperties") for form in forms]
    values += [node for form in forms for node in form.get("patternProperties", {}).values()]
    for suffix, found in (("[]", items), (".*", values)):
        if nodes := [node for node in found if isinstance(node, dict)]:
            yield from _entries(name + suffix, nodes, definitions)


def _forms(node, definitions):
    """The alternatives that a node allows, with references followed."""
    if "$ref" in node:
        return _forms(definitions[node["$ref"].rpartition("/")[2]], definitions)
    if alternatives := node.get("anyOf") or node.get("oneOf"):
        return [form for each in alternatives for form in _forms(each, definitions)]
    return [node]


def _types(forms):
    written = [form["type"] for form in forms if "type" in form]
    types = {name for each in written for name in ([each] if isinstance(each, str) else each)}
    return sorted(types | {"integer"} if "number" in types else types)


def _choices(forms):
    """None unless every alternative but null lists its values."""
    forms = [form for form in forms if form.get("type") != "null"]
    if all("enum" in form or "const" in form for form in forms):
        return [value for form in forms for value in form.get("enum", [form.get("const")])]
    return None
