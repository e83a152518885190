"""Types a scenario's commands as an operator would, and notes what they print."""

from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from trimtab.files.fleet_file import load_fleet
from trimtab.local.aws import STACK
from trimtab.local.shims.functions import captured
from trimtab.model.config.fleet import Fleet


@dataclass(frozen=True, slots=True)
class Typist:
    run: Callable[[list[str]], object] | None  # the command line
    note: Callable[[str, str], None]  # takes an event's kind and its text

    def type(self, line: str) -> None:
        if self.run is None:
            raise ValueError("this scenario types commands, so its Demo needs `run`")
        self.note("command", f"trimtab {line}")
        with captured() as printed:
            self.run([*line.split(), "--stack", STACK])
        for each in printed.getvalue().splitlines():
            self.note("output", each)

    def write_and_apply(self, command: str, edit: Callable[[Path], str]) -> Fleet:
        """`command` writes a fleet file, and `edit` changes it and says how."""
        with TemporaryDirectory() as folder, chdir(folder):
            self.type(command)
            (file,) = Path().iterdir()
            self.note("edit", f"{file}: {edit(file)}")
            self.type(f"apply {file}")
            return load_fleet(file)
