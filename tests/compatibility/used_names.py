"""Chooses the names that a release promises: the public ones, and all that its docs, tests and handlers use."""

import ast
import inspect
import re
from importlib import import_module
from importlib.util import find_spec

import trimtab
from tests.compatibility import imports, references

# Everything that these modules define is public.
PUBLIC_MODULES = [f"trimtab.local.{name}" for name in ("aws", "workloads", "cloud", "load", "scenarios")]
# These are public with all of their members, as is everything in `trimtab.__all__`.
PUBLIC = [
    "trimtab.cli.main:main",
    "trimtab.client:Receipt",
    "trimtab.client:WrongFleetError",
    "trimtab.control.drain:Progress",
    "trimtab.model.decision:Reason",
    "trimtab.model.demand:Demand",
    "trimtab.model.demand:Posted",
    "trimtab.model.fleetfile:FleetFileError",
    "trimtab.policy.recommender:Answer",
    "trimtab.ports:PortError",
]
# The docs use these through attributes of the local cloud, as in `aws.spot.interrupt`, and never import them.
REACHED = [
    "trimtab.local.balancer:Balancer",
    "trimtab.local.bus:Bus",
    "trimtab.local.hosts:Hosts",
    "trimtab.local.server:ModelServer",
    "trimtab.local.shims.ec2:Launches",
    "trimtab.local.shims.ecs.scheduler:Scheduler",
    "trimtab.local.shims.spot:Interruptions",
]


def surface(checkout):
    pages = references.pages(checkout)
    files = [*checkout.glob("functions/**/*.py"), *checkout.glob("tests/**/*.py")]
    files = [each for each in files if not each.is_relative_to(checkout / "tests/compatibility")]
    programs = [program for path in (*pages, *files) for program in references.programs_in(path)]
    code = " ".join(span for page in pages for span in re.findall(r"`+([^`]+)`+", page.read_text()))
    words = set(re.findall(r"\w+", code)).union(*map(_words, programs))
    public = {*PUBLIC, *(f"trimtab:{name}" for name in trimtab.__all__), *_defined_in(PUBLIC_MODULES)}
    entries = {}
    for entry in public | set(REACHED) | _used(programs, code):
        found = _find(entry)
        # A constant may happen to be callable, as a type alias or a click command is.
        is_definition = imports.is_ours(found) and (inspect.isclass(found) or inspect.isroutine(found))
        entries[entry] = imports.describe(entry) if is_definition else ""
        if is_definition and inspect.isclass(found):
            names = imports.members(found) if entry in public else imports.members(found) & words
            entries |= {f"{entry}.{name}": imports.describe(f"{entry}.{name}") for name in names}
    return entries


def _used(programs, code):
    imported = set(re.findall(r"\btrimtab(?:\.\w+)+", code)).union(*map(references.imported, programs))
    patched = {_entry(name) for program in programs for name in references.patched(program)} - {None}
    return set(map(_entry, imported)) - {None} | {each for each in patched if not _is_borrowed(_find(each))}


def _is_borrowed(found):
    """A test may patch a library where trimtab imports it, as with `sleep`. That is no name of trimtab's."""
    return (inspect.ismodule(found) or callable(found)) and not imports.is_ours(found)


def _entry(dotted):
    """None if it is private, or is not Python at all, as `trimtab.schema.json` is not."""
    module, *rest = dotted.split(".")
    while rest and hasattr(import_module(module), "__path__") and _is_submodule(module, rest[0]):
        module = f"{module}.{rest.pop(0)}"
    if "._" in ".".join([module, *rest[:1]]):
        return None
    if not rest:
        return module
    return f"{module}:{rest[0]}" if hasattr(import_module(module), rest[0]) else None


def _is_submodule(package, name):
    return name.isidentifier() and find_spec(f"{package}.{name}") is not None


def _find(entry):
    module, _, name = entry.partition(":")
    return getattr(import_module(module), name) if name else import_module(module)


def _defined_in(modules):
    for module in modules:
        for node in ast.parse(inspect.getsource(import_module(module))).body:
            match node:
                case (
                    ast.FunctionDef(name)
                    | ast.AsyncFunctionDef(name)
                    | ast.ClassDef(name)
                    | ast.Assign([ast.Name(name)])
                    | ast.AnnAssign(ast.Name(name))
                ) if not name.startswith("_"):
                    yield f"{module}:{name}"


def _words(program):
    """Every way in which it could name a member: after a dot, as a keyword, as an override or in a string."""
    for node in ast.walk(ast.parse(program)):
        match node:
            case ast.Attribute(attr=word) | ast.keyword(word) | ast.FunctionDef(word):
                yield word
            case ast.Constant(str(text)) if re.fullmatch(r"[\w.]+", text):
                yield text.rpartition(".")[2]
