"""Reads template.yaml, and evaluates as much of CloudFormation's language as the local cloud needs."""

import re
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import yaml
from moto.cloudformation.utils import yaml_tag_constructor

from trimtab import assets


class _Loader(yaml.SafeLoader):
    """Spells out the short forms, such as !Ref."""


_Loader.add_multi_constructor("!", lambda loader, tag, node: yaml_tag_constructor(loader, f"!{tag}", node))


@cache
def _parsed(text: str) -> Any:
    return yaml.load(text, _Loader)


@dataclass(frozen=True, slots=True)
class Template:
    document: dict[str, Any]
    values: dict[str, Any]  # what each `Name` or `Name.Attribute` stands for; filled in as resources are made

    @classmethod
    def load(cls) -> Self:
        document = deepcopy(_parsed(assets.find("template.yaml").read_text()))
        parameters = document.get("Parameters", {})
        defaults = {name: each["Default"] for name, each in parameters.items() if "Default" in each}
        return cls(document, defaults | {"AWS::NoValue": None})

    def resources(self, kind: str) -> list[str]:
        return [name for name, each in self.document["Resources"].items() if each["Type"] == kind]

    def properties(self, resource: str, *names: str) -> dict[str, Any]:
        """Those of the named properties that the resource sets, evaluated."""
        written = self.document["Resources"][resource].get("Properties", {})
        return {name: self.evaluate(written[name]) for name in names if name in written}

    def evaluate(self, node: Any) -> Any:
        match node:
            case {"Ref": name} | {"Fn::GetAtt": str(name)}:
                return self.values[name]
            case {"Fn::GetAtt": parts}:
                return self.values[".".join(parts)]
            case {"Fn::Sub": str(text)}:
                return substitute(text, self.values)
            case {"Fn::Sub": [text, names]}:
                return substitute(text, self.values | self.evaluate(names))
            case {"Fn::If": [condition, yes, no]}:
                return self.evaluate(yes if self.holds(condition) else no)
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self.evaluate(parts))
            case dict():
                if unknown := [key for key in node if key.startswith("Fn::")]:
                    raise NotImplementedError(
                        f"the local cloud cannot evaluate {unknown[0]} in template.yaml"
                    )
                return {key: self.evaluate(value) for key, value in node.items()}
            case list():
                return [value for value in map(self.evaluate, node) if value is not None]  # AWS::NoValue
        return node

    def holds(self, condition: Any) -> bool:
        match condition:
            case {"Condition": name} | {"Fn::Condition": name} | str(name):
                return self.holds(self.document["Conditions"][name])
            case {"Fn::And": parts}:
                return all(map(self.holds, parts))
            case {"Fn::Or": parts}:
                return any(map(self.holds, parts))
            case {"Fn::Not": [part]}:
                return not self.holds(part)
            case {"Fn::Equals": [left, right]}:
                return bool(self.evaluate(left) == self.evaluate(right))
        raise NotImplementedError(
            f"the local cloud cannot evaluate the condition {condition} in template.yaml"
        )


def substitute(text: str, values: dict[str, Any]) -> str:
    return re.sub(r"\$\{([\w:.]+)\}", lambda found: str(values[found[1]]), text)
