"""Imports a handler from the folders given, and all that it would import later, from inside functions."""

import ast
import importlib
import sys
from pathlib import Path


def late_imports(module):
    if not hasattr(module, "__file__"):  # an old import path, which stands in for modules that have moved
        return []
    functions = [node for node in ast.walk(ast.parse(Path(module.__file__).read_text())) if is_function(node)]
    return [
        node for each in functions for node in ast.walk(each) if isinstance(node, ast.Import | ast.ImportFrom)
    ]


def is_function(node):
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)


def ours():
    return {name for name in sys.modules if name.partition(".")[0] in ("handler", "trimtab")}


if __name__ == "__main__":
    sys.path[:0] = sys.argv[1:]
    assert callable(importlib.import_module("handler").handler)
    seen = set()
    while fresh := ours() - seen:
        seen |= fresh
        for name in fresh:
            for statement in late_imports(sys.modules[name]):
                exec(ast.unparse(statement), {"__package__": sys.modules[name].__package__})
    print(sys.modules["trimtab"].__file__)
