"""Old import paths lead to today's objects, and the project itself uses none of them."""

import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

import trimtab
from tests.compatibility import references
from trimtab._moved import MOVED, RENAMED

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "layers/core/trimtab"
# These are still where they were, but only for programs that were written against a release.
ALIASES = ("model.frozen", "cold_start.importing")


def module(name):
    return import_module(f"trimtab.{name}")


def exists(name):
    path = PACKAGE / name.replace(".", "/")
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def is_old(dotted):
    parts = dotted.split(".")[1:]
    for length in range(1, len(parts) + 1):
        name, rest = ".".join(parts[:length]), parts[length:]
        if name in ALIASES or (name in MOVED and not exists(name)):
            return True
        # A package that took an old module's name has submodules of its own, and forwards everything else.
        if name in MOVED and rest and not exists(f"{name}.{rest[0]}") and not rest[0].startswith("__"):
            return True
    return False


def old_names(program, package=None):
    names = references.imported(program, package) | references.patched(program, package)
    return sorted(filter(is_old, names))


def old_names_in(path):
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts) if PACKAGE in path.parents else None
    return [name for program in references.programs_in(path) for name in old_names(program, package)]


@pytest.mark.parametrize("folder", ["layers", "functions", "tests"])
def test_no_code_uses_an_old_path(folder):
    files = [each for each in (ROOT / folder).rglob("*.py") if Path(__file__).parent not in each.parents]
    assert files
    assert [f"{path.relative_to(ROOT)}: {name}" for path in files for name in old_names_in(path)] == []


def test_no_example_in_the_docs_uses_an_old_path():
    pages = references.pages(ROOT)
    assert any(map(references.programs_in, pages))
    assert [f"{path.relative_to(ROOT)}: {name}" for path in pages for name in old_names_in(path)] == []


@pytest.mark.parametrize(
    "program",
    [
        "import trimtab.model.fleet",
        "from trimtab.model import fleet",
        "def late():\n    from trimtab.model.fleet import Fleet",
        "from ..model.fleet import Fleet",
        "from trimtab.policy.sizing import Sized",
        "from trimtab.policy import supply as renamed\nrenamed.supply",
        "from trimtab.policy import sizing\npatch.setattr(sizing, 'bound', None)",
        "from trimtab.sim.backtest import backtest",
        "from trimtab.model.frozen import frozen",
        "from trimtab import cold_start\ncold_start.importing()",
        "patch('trimtab.cli.leaving.sleep')",
        "run([python, '-c', 'import trimtab.aws.store'])",
    ],
)
def test_an_old_path_is_noticed_however_it_is_written(program):
    assert old_names(program, "trimtab.cli")


@pytest.mark.parametrize(
    "program",
    [
        "from trimtab.model.config.fleet import Fleet",
        "from trimtab.policy import sizing",
        "from trimtab.policy.sizing import stage",
        "from trimtab.sim.backtest.run import backtest",
        "from trimtab import cold_start\ncold_start.IN_LAMBDA",
    ],
)
def test_a_new_path_is_not_taken_for_an_old_one(program):
    assert old_names(program) == []


def test_every_old_module_gives_the_very_objects_of_its_new_homes():
    different = []
    for old, homes in MOVED.items():
        assert all(map(exists, homes)), old
        # Where two homes have a name, the first one's is meant.
        names = {name: found for home in reversed(homes) for name, found in vars(module(home)).items()}
        for name, found in names.items():
            is_own = not (name.startswith("_") or inspect.ismodule(found) or f"{old}.{name}" in RENAMED)
            if is_own and getattr(module(old), name, None) is not found:
                different.append(f"{old}.{name}")
    assert different == []


def test_every_renamed_definition_is_the_same_object_under_both_names():
    for old, new in RENAMED.items():
        where, _, name = old.rpartition(".")
        homes = [home for home in map(module, MOVED[where]) if hasattr(home, new)]
        assert homes, f"{old} was renamed to {new}, which does not exist"
        assert getattr(module(where), name) is getattr(homes[0], new), old


@pytest.mark.parametrize("create", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("policy.windows", "policy.sizing.windows", "stabilise"),
        ("policy.sizing", "policy.sizing.stage", "need_from_replicas"),
    ],
)
def test_patching_through_an_old_path_takes_effect_and_is_undone(old, new, name, create):
    home = module(new)
    real = getattr(home, name)
    with mock.patch(f"trimtab.{old}.{name}", create=create) as fake:
        with mock.patch(f"trimtab.{old}.{name}", create=create) as inner:
            assert getattr(home, name) is inner
        assert getattr(home, name) is fake
    assert getattr(home, name) is real


def test_an_old_module_lists_its_names():
    imported = {}
    exec("from trimtab.policy.zero import *", imported)
    assert imported["sleep"] is module("policy.sizing.zero").scale_to_zero
    assert "sleep" in dir(module("policy.zero"))


def test_the_package_exports_its_functions_with_what_they_return_and_raise():
    returned = {"Answer", "Reason", "Receipt", "Posted", "Demand"}
    raised = {"PortError", "FleetFileError", "WrongFleetError"}
    called = {"Recommender", "set_demand", "get_demand", "clear_demand"}
    assert called | returned | raised <= set(trimtab.__all__)
    for name in trimtab.__all__:
        found = getattr(trimtab, name)
        assert found is getattr(inspect.getmodule(found), name)


def test_importing_the_package_loads_neither_pydantic_nor_boto3():
    program = "import sys, trimtab; print(*{'pydantic', 'boto3', 'botocore'} & sys.modules.keys())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == []
