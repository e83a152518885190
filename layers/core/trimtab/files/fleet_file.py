"""Reading a fleet file, with every problem reported at once."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from trimtab.files.document import HANDWRITTEN, Bounds, Problem, UnreadableError, decode, read_document
from trimtab.files.messages import explain, located
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place, field_name

MOST_PROBLEMS_SHOWN = 100

Model = TypeVar("Model", bound=BaseModel)


class FleetFileError(ValueError):
    """A file is not valid. The message has one line per problem: `file:line: field: what is wrong; the fix`."""

    def __init__(self, source: str, problems: Iterable[Problem]) -> None:
        self.source = source
        self.problems = tuple(sorted(problems, key=lambda problem: problem.line or 0))
        lines = [_format(source, problem) for problem in self.problems[:MOST_PROBLEMS_SHOWN]]
        if more := len(self.problems) - len(lines):
            lines.append(f"{source}: and {more} more")
        super().__init__("\n".join(lines))


@dataclass(frozen=True, slots=True)
class Form(Generic[Model]):
    """A kind of user file, such as a fleet or demand file, with what is needed to read it and report its problems."""

    model: type[Model]
    noun: str
    keys: str  # what to tell the user to write, if the file is empty or is not a mapping
    bounds: Bounds = HANDWRITTEN

    def read_text(self, path: str | PathLike[str], opened: BinaryIO | None = None) -> str:
        """If `opened` is given, it is read instead, and `path` only names it."""
        try:
            with nullcontext(opened) if opened else Path(path).open("rb") as file:
                return decode(file.read(self.bounds.most_bytes + 1), self.bounds)
        except OSError as error:
            text = f"cannot be read ({error.strerror}); give the path of a {self.noun} file"
            problem = Problem(None, (), text)
        except UnreadableError as error:
            problem = error.problem
        raise FleetFileError(str(path), [problem])

    def parse(self, content: str | bytes, source: str) -> Model:
        try:
            text = decode(content, self.bounds) if isinstance(content, bytes) else content
            root, problems = read_document(text, self.bounds)
        except UnreadableError as error:
            raise FleetFileError(source, [error.problem]) from None
        if not isinstance(root.value, dict):
            what = "is empty" if root.value is None else f"is not a {self.noun}"
            raise FleetFileError(source, [Problem(root.line, (), f"{what}; write {self.keys}")])
        try:
            parsed = self.model.model_validate(root.value)
        except ValidationError as error:
            raise FleetFileError(source, [*problems, *explain(self.model, root, error)]) from None
        if problems:
            raise FleetFileError(source, problems)
        return parsed


_FLEET = Form(Fleet, "fleet", "the keys name, replicas and signals")


def load_fleet(path: str | PathLike[str]) -> Fleet:
    return parse_fleet(read_text(path), str(path))


def read_text(path: str | PathLike[str], opened: BinaryIO | None = None) -> str:
    return _FLEET.read_text(path, opened)


def parse_fleet(text: str, source: str = "<text>") -> Fleet:
    return _FLEET.parse(text, source)


def locate(text: str, source: str, problems: Iterable[tuple[Place, str]]) -> FleetFileError:
    """Build a FleetFileError, with line numbers, from problems that were found after the file had parsed."""
    root, _ = read_document(text)
    return FleetFileError(source, located(root, problems))


def _format(source: str, problem: Problem) -> str:
    where = f"{source}:{problem.line}" if problem.line else source
    return ": ".join(part for part in (where, field_name(problem.place), problem.text) if part)
