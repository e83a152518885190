"""The files under released/: a folder for each release, and in it a file for each part of its surface.

Each line is one entry: its name, and then a tab and a detail if it has one.
"""

from pathlib import Path

FOLDER = Path(__file__).with_name("released")
RELEASES = sorted(each.name for each in FOLDER.glob("*/"))


def read(release, part):
    lines = (FOLDER / release / f"{part}.tsv").read_text().splitlines()
    return {name: detail for name, _, detail in (line.partition("\t") for line in lines)}


def write(release, part, entries):
    lines = (f"{name}\t{detail}".rstrip() + "\n" for name, detail in sorted(entries.items()))
    (FOLDER / release).mkdir(parents=True, exist_ok=True)
    (FOLDER / release / f"{part}.tsv").write_text("".join(lines))
