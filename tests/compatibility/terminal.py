"""Runs commands with --json in a scratch folder, and keeps what they print."""

import json
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from trimtab.cli.main import main


class Terminal:
    def __init__(self):
        self.printed = []

    def run(self, line, exits=0, **values):
        """`values` fill in the line's capital words. The line as written names the entries, so never reword one."""
        words = [str(values.get(word.lower(), word)) if word.isupper() else word for word in line.split()]
        result = CliRunner().invoke(main, [*words, "--json"])
        assert result.exit_code == exits, f"trimtab {' '.join(words)} --json\n{result.output}"
        data = json.loads(result.stdout)
        self.printed.append((line, data))
        return data

    def write(self, name, content):
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
        return name


@contextmanager
def terminal():
    with TemporaryDirectory() as folder, chdir(folder):
        yield Terminal()
