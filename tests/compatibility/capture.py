"""Record a release's surface under released/. A release that is recorded is never written again.

Run this from the root of today's checkout, with the release's package first on the path:

    git worktree add ../release COMMIT
    PYTHONPATH=../release/layers/core python -B -m tests.compatibility.capture VERSION

The docs, tests, handlers and template are read from the checkout that holds that package. With no PYTHONPATH, it is
today's. First add a run to `runs.py` or `stack_runs.py` for each new command that has --json, and add any new object
whose keys are data to `json_keys.KEYED_BY_DATA`. Then read the new files before you commit them.
"""

import sys

import tests.conftest  # noqa: F401 - Importing it puts dummy AWS keys in place of the user's.
from tests.compatibility import commands, fleet_file, json_keys, released, runs, stack, used_names
from trimtab import assets


def capture(release):
    if release in released.RELEASES:
        sys.exit(f"{release} is recorded already; give the new release's version")
    parts = {
        "imports": used_names.surface(assets.ROOT),
        "commands": commands.surface(),
        "json_keys": json_keys.surface(runs.everything()),
        "stack": stack.surface(stack.template()),
        "fleet_file": fleet_file.surface(fleet_file.schema()),
    }
    if left_out := json_keys.commands_left_out(commands.with_json(parts["commands"]), parts["json_keys"]):
        sys.exit(f"nothing runs {', '.join(left_out)} with --json; add each to runs.py or stack_runs.py")
    for part, entries in parts.items():
        released.write(release, part, entries)
        print(f"{part}: {len(entries)} entries from {assets.ROOT}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    capture(sys.argv[1])
