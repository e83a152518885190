"""Finds the dotted trimtab names that a piece of Python refers to, without running it."""

import ast
import re
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from textwrap import dedent

_DOTTED = re.compile(r"trimtab(\.\w+)+")
_PROGRAM = re.compile(r"\b(from|import) trimtab\b")
_BLOCK = re.compile(r"^ *```py(?:thon)?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def pages(checkout):
    return sorted([*checkout.glob("*.md"), *checkout.glob("docs/**/*.md")])


def programs_in(path):
    """A Python file is one program, and a page has one for each of its Python blocks."""
    text = path.read_text()
    return [text] if path.suffix == ".py" else [dedent(block) for block in _BLOCK.findall(text)]


def imported(program, package=None):
    """What it imports, and the attributes that it reaches from there."""
    nodes = _nodes(program)
    imports = list(_imports(nodes, package))
    bound = {local: meaning for _, local, meaning in imports}
    found = {name for name, _, _ in imports}
    found |= {_dotted(node, bound) for node in nodes if isinstance(node, ast.Attribute)}
    for text in filter(_PROGRAM.search, _strings(nodes)):
        with suppress(SyntaxError):  # It may be prose, and not a program for a child process.
            found |= imported(dedent(text))
    return _ours(found)


def patched(program, package=None):
    """What it names in strings, as `monkeypatch.setattr`, `patch` and `import_module` take them."""
    nodes = _nodes(program)
    bound = {local: meaning for _, local, meaning in _imports(nodes, package)}
    found = set(filter(_DOTTED.fullmatch, _strings(nodes)))
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(attr="setattr" | "object"), [owner, ast.Constant(str(name)), *_]):
                found.add(f"{_dotted(owner, bound)}.{name}")
    return _ours(found)


@lru_cache(maxsize=1)
def _nodes(program):
    return list(ast.walk(ast.parse(program)))


def _imports(nodes, package):
    """Yields each imported name, the local name that the import binds, and what that stands for."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                yield each.name, each.asname or top, each.name if each.asname else top
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for each in node.names:
                yield f"{module}.{each.name}", each.asname or each.name, f"{module}.{each.name}"


def _dotted(node, bound):
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value, bound)}.{node.attr}"
    return bound.get(node.id, "") if isinstance(node, ast.Name) else ""


def _strings(nodes):
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _ours(names):
    return {name for name in names if name.partition(".")[0] == "trimtab"}
