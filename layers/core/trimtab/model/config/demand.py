"""Resource demand: pending work, and the resources that each piece of it needs, as a scheduler reports it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from trimtab.model.config.section import Section
from trimtab.model.config.units import Count, Duration, parse_cpu, parse_memory

MOST_SHAPES = 10_000


def _parse_resources(value: object) -> object:
    """Normalise a mapping of resources. CPU becomes vCPUs and memory MiB, and both may have a unit suffix.

    The names CPU, GPU and memory are accepted in upper or lower case.
    """
    if not isinstance(value, dict):
        return value
    parsed = {}
    for key, amount in value.items():
        name = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}.get(str(key).lower(), key)
        if name in parsed or isinstance(amount, bool):
            raise ValueError(f"{key} is given twice, or is not a number; give it once, as in CPU: 2")
        parse = {"CPU": parse_cpu, "memory": parse_memory}.get(str(name)) if isinstance(amount, str) else None
        parsed[name] = parse(amount) if parse else amount
    return parsed


Resources = Annotated[
    dict[
        Annotated[str, Field(min_length=1, max_length=64)],
        Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)],
    ],
    BeforeValidator(_parse_resources),
    Field(max_length=20),
]
Label = Annotated[str, Field(max_length=128, coerce_numbers_to_str=True)]


class Bundle(Section):
    """Resources that must be on one node."""

    resources: Resources = Field(min_length=1)
    count: Count = Field(default=1, le=10_000_000)
    labels: dict[str, Label | tuple[Label, ...]] = Field(default_factory=dict)
    """For each label, the value that the node must have, or a list of those that will do. `!a` is any but a."""

    def accepts(self, labels: dict[str, str]) -> bool:
        for name, wanted in self.labels.items():
            values = (wanted,) if isinstance(wanted, str) else wanted
            allowed = [value for value in values if not value.startswith("!")]
            if f"!{labels.get(name)}" in values or (allowed and labels.get(name) not in allowed):
                return False
        return True


class Gang(Section):
    """Bundles that are placed all together, or not at all."""

    bundles: tuple[Bundle, ...] = Field(min_length=1, max_length=MOST_SHAPES)
    strategy: Annotated[
        Literal["pack", "spread", "strict_pack", "strict_spread"],
        BeforeValidator(lambda text: str(text).lower().replace("-", "_").replace(" ", "_")),
    ] = "pack"
    name: str = Field(default="", max_length=128)


class Demand(Section):
    bundles: tuple[Bundle, ...] = Field(default=(), max_length=MOST_SHAPES)
    groups: tuple[Gang, ...] = Field(default=(), max_length=1000)
    floor: tuple[Bundle, ...] = Field(default=(), max_length=MOST_SHAPES)
    """What the cluster's total resources must hold, in use or not. It does not add to the rest."""
    expires_in: Duration = Field(default=300.0, gt=0)


@dataclass(frozen=True, slots=True)
class Posted:
    """Demand as it is stored."""

    demand: Demand
    at: float
    until: float | None  # when it expires; None for cleared demand, which never expires


@dataclass(frozen=True, slots=True)
class Unmet:
    """Demand that could not be placed on any node."""

    kind: Literal["bundle", "group", "floor"]
    what: str  # its shape or name, in words
    count: int
    limit: str = ""  # the limit that blocks it; empty if it is too large for any pool

    def __str__(self) -> str:
        return f"{self.count} x {self.what}: {f'blocked by {self.limit}' if self.limit else 'too large for any pool'}"
