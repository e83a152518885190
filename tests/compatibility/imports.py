"""Whether released names still import, and still take the calls that they took.

An entry is `module`, `module:name` or `module:Class.member`. Its detail is its parameters if it is one of
trimtab's functions, classes or methods, and `attribute` for any other member.
"""

import ast
import inspect
import sys
from enum import Enum
from functools import cache
from importlib import import_module

from pydantic import BaseModel

from tests.compatibility import signatures

ATTRIBUTE = "attribute"


def broken(released):
    return [f"{name}: {problem}" for name, was in released.items() for problem in _problems(name, was)]


def _problems(name, was):
    try:
        now = describe(name)
    except (ImportError, AttributeError) as error:
        return [f"is gone ({error})"]
    if was.startswith("(") and now.startswith("("):
        return [f"{problem}; it was {was} and is {now}" for problem in signatures.broken_calls(was, now)]
    return [f"was {was} and is {now or 'not callable'}"] if was and was != now else []


def describe(entry):
    module, _, rest = entry.partition(":")
    name, _, member = rest.partition(".")
    found = import_module(module)
    if not name:
        return ""
    found = getattr(found, name)
    return _describe_member(found, member) if member else _parameters(found)


def _parameters(found):
    if inspect.isclass(found):
        # Python itself supplies these constructors, and their signatures differ between its versions.
        if issubclass(found, Enum) or getattr(found, "_is_protocol", False):
            return ""
        if issubclass(found, BaseException) and not inspect.isfunction(found.__init__):
            return "(message, /)"
        if issubclass(found, BaseModel):
            found.model_rebuild()  # Until its first use, a model may show only `(**data)`.
    try:
        return signatures.written(found)
    except (TypeError, ValueError):
        return ""


def _describe_member(owner, name):
    if not (hasattr(owner, name) or name in members(owner)):
        raise AttributeError(f"{owner.__name__} has no member {name!r}")
    found = inspect.getattr_static(owner, name, None)
    if isinstance(found, classmethod | staticmethod):
        return signatures.written(getattr(owner, name))
    is_method = inspect.isfunction(inspect.unwrap(found)) and name not in _fields(owner)
    return signatures.written(found, skip_self=True) if is_method else ATTRIBUTE


def is_ours(found):
    return str(getattr(found, "__module__", "")).partition(".")[0] == "trimtab"


def members(owner):
    """The public names that trimtab gives a class or its instances. A library's base class adds its own."""
    ours = [each for each in inspect.getmro(owner) if is_ours(each)]
    names = _fields(owner).union(*map(_defined_in, ours))
    if issubclass(owner, Enum):
        names |= set(owner.__members__)
    return {name for name in names if not name.startswith("_")}


def _fields(owner):
    return {name for each in inspect.getmro(owner) if is_ours(each) for name in inspect.get_annotations(each)}


def _defined_in(owner):
    """An attribute that a method sets on `self` shows only in the source."""
    names = set(vars(owner)) - {"model_config", "model_post_init"}
    for node in _nodes_by_class(owner.__module__).get(owner.__name__, ()):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                names.add(name)
    return names


@cache
def _nodes_by_class(module):
    body = ast.parse(inspect.getsource(sys.modules[module])).body
    return {each.name: list(ast.walk(each)) for each in body if isinstance(each, ast.ClassDef)}
