"""A CSV or JSON Lines file as rows of text, however it was saved. Rows are streamed."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from trimtab.sim.traces.options import TraceError, shown

MAX_CHARS = 4 * 1024**3  # after unpacking
MAX_LINE_CHARS = 4 * 1024**2
HEAD_LINES = 50
DELIMITERS = ",;\t|"

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1": "Parquet",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xfd7zXZ": "packed with xz",
}
_RULE = re.compile(r"[-=_*+:|\s]*")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    path: Path
    header: tuple[str, ...]
    header_line: int
    delimiter: str | None
    """None for JSON Lines."""

    def rows(self) -> Iterator[Row]:
        """Each row's line number and cells. It can be called again, to look ahead."""
        return self._csv_rows(self.delimiter) if self.delimiter else self._json_rows()

    def _json_rows(self) -> Iterator[Row]:
        for line, record in _records(_lines(self.path)):
            yield line, [_cell(record.get(key)) for key in self.header]

    def _csv_rows(self, delimiter: str) -> Iterator[Row]:
        body = islice(_lines(self.path), self.header_line, None)
        # Blanked, not dropped, so that line numbers hold.
        uncommented = ("\n" if text.startswith(("#", "```")) else text.rstrip(" \n") + "\n" for text in body)
        reader = csv.reader(uncommented, delimiter=delimiter, skipinitialspace=True, strict=True)
        width, header = len(self.header), list(self.header)
        try:
            for raw in reader:
                line, cells = self.header_line + reader.line_num, [cell.strip() for cell in raw]
                if any(cells[width:]):
                    raise TraceError(
                        f"line {line}: {shown(delimiter.join(raw))} has more cells than the header; "
                        f"put quotes around a value that holds {delimiter!r}"
                    )
                if cells != header and not _RULE.fullmatch("".join(cells)):
                    yield line, cells + [""] * (width - len(cells))
        except csv.Error as error:
            line = self.header_line + reader.line_num
            raise TraceError(f"line {line}: {error}; look for an unclosed quote above it") from None


def open_table(path: Path, likeness: Callable[[Sequence[str]], int]) -> Table:
    """The header is the line near the top that `likeness` rates highest, so titles are passed over."""
    head = list(islice(_lines(path), HEAD_LINES))
    content = [text.strip() for text in head if not _is_filler(text)]
    if not content:
        raise TraceError("the file is empty; give one with a row per request, or per interval")
    if content[0] in ("[", "{") or re.match(r"\[\s*\{", content[0]):
        raise TraceError("this is one JSON document; write an object per line, as `jq -c '.[]'` does")
    if content[0].startswith("{"):
        keys = dict.fromkeys(key for _, record in _records(head) for key in record)
        return Table(path, tuple(keys), 0, None)
    candidates = (
        Table(path, _split(text, delimiter), line, delimiter)
        for line, text in enumerate(head, 1)
        for delimiter in DELIMITERS
        if not _is_filler(text) and (delimiter == "," or delimiter in text)
    )
    return max(candidates, key=lambda table: (likeness(table.header), sum(map(bool, table.header))))


def _split(text: str, delimiter: str) -> tuple[str, ...]:
    cells = next(csv.reader([text[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    return tuple(cell.strip() for cell in cells)


def _is_filler(text: str) -> bool:
    return not text.strip() or text.lstrip().startswith(("#", "//", "```"))


def _records(lines: Iterable[str]) -> Iterator[tuple[int, dict[str, object]]]:
    for line, text in enumerate(lines, 1):
        if _is_filler(text):
            continue
        try:
            record = json.loads(text.strip().removesuffix(","))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise TraceError(f"line {line}: {shown(text.strip())} is not a JSON object; mend or remove it")
        yield line, record


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return "(nested)"
    return "" if value is None else str(value).strip()


def _lines(path: Path) -> Iterator[str]:
    try:
        with ExitStack() as stack:
            text, size = _open_text(path, stack), 0
            while line := text.readline(MAX_LINE_CHARS):
                size += len(line)
                if len(line) == MAX_LINE_CHARS or size > MAX_CHARS:
                    raise TraceError(
                        f"it unpacks to over {MAX_CHARS // 1024**3} GiB, or has a line over "
                        f"{MAX_LINE_CHARS // 1024**2} MiB; keep only the rows and columns that matter"
                    )
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TraceError("the gzip data is cut short or damaged; fetch or pack it again") from None
    except OSError as error:
        raise TraceError(f"cannot be read ({error.strerror}); check the path") from None


def _open_text(path: Path, stack: ExitStack) -> io.TextIOWrapper:
    raw = stack.enter_context(path.open("rb"))
    if not raw.seekable():
        raise TraceError("a pipe cannot be read twice; save it to a file first")
    data = stack.enter_context(gzip.GzipFile(fileobj=raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    first = data.read(8)
    data.seek(0)
    for magic, kind in _OTHER_FORMATS.items():
        if first.startswith(magic):
            raise TraceError(f"this is {kind}; save it as CSV or JSON Lines, plain or with gzip")
    # A legacy code page differs from UTF-8 only in text that a backtest has no use for.
    return stack.enter_context(io.TextIOWrapper(data, json.detect_encoding(first), errors="replace"))
