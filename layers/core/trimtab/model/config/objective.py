"""Objectives: a promise about latency or about queueing, in place of a target."""

from typing import Any, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from trimtab.model.config.section import Section, is_unset
from trimtab.model.config.units import Amount, Duration, Share, parse_duration

DEFAULT_ALLOWANCE = 0.01
_QUEUE_KEYS = ("slots", "max_queued", "full_wait")
_EXAMPLES = {"ttft": "2s", "tpot": "50ms"}
# A number with no unit is seconds, as everywhere. From these figures up, its author more likely meant milliseconds.
_DOUBTFUL_FROM = {"ttft": 100, "tpot": 1}


class Limits(Section):
    """The latencies above which a request is late."""

    ttft: Duration | None = Field(default=None, gt=0, le=600, exclude_if=is_unset)
    """The longest that a request may wait for its first token."""
    tpot: Duration | None = Field(default=None, gt=0, le=10, exclude_if=is_unset)
    """The longest that a request's later tokens may take, each, on average."""

    @field_validator("ttft", "tpot", mode="before")
    @classmethod
    def _check_unit(cls, value: object, info: ValidationInfo) -> object:
        if value is None:
            return None
        key = info.field_name or ""
        try:
            seconds = parse_duration(value)
        except ValueError:
            raise ValueError(f"is not a duration; write it like {_EXAMPLES[key]}") from None
        # A stored fleet has its seconds as floats, which are never in doubt.
        if str(value).strip().isdecimal() and seconds >= _DOUBTFUL_FROM[key]:
            raise ValueError(
                f"{value} has no unit, so it would mean seconds; write {value}ms for milliseconds, or else {value}s"
            )
        return value


class Objective(Limits):
    max_late: Share | None = Field(default=None, gt=0, le=0.5, exclude_if=is_unset)
    """The share of requests that may miss ttft or tpot. The default is 1%."""
    slots: Amount | None = Field(default=None, exclude_if=is_unset)
    """Requests that one replica serves at once. Any more must queue. If it is left out, it is learned."""
    max_queued: Share = Field(default=DEFAULT_ALLOWANCE, gt=0, le=0.5)
    """The share of requests that may queue."""
    full_wait: Duration = Field(default=5.0, gt=0, le=600)
    """A request that waits this long counts as one queued request, and a shorter wait in proportion."""

    @model_validator(mode="before")
    @classmethod
    def _default_max_late(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("max_late") is None and (data.get("ttft") or data.get("tpot")):
            return data | {"max_late": DEFAULT_ALLOWANCE}
        return data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [key for key in _QUEUE_KEYS if key in self.model_fields_set and getattr(self, key)]
        if self.is_latency and "max_queued" in given:
            raise ValueError(
                "max_queued is for an objective on queueing; with ttft or tpot, write max_late in its place"
            )
        if self.is_latency and given:
            raise ValueError(
                f"a latency objective learns what a replica can carry; remove {' and '.join(given)}"
            )
        if self.max_late and not self.is_latency:
            raise ValueError(
                "max_late needs a limit; add ttft or tpot, as in {ttft: 2s, tpot: 50ms}, or write max_queued"
            )
        if not (self.is_latency or given):
            raise ValueError("promises nothing; write it like {ttft: 2s, tpot: 50ms} or {max_queued: 1%}")
        return self

    @model_serializer(mode="wrap")
    def _without_the_other_kind(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = _QUEUE_KEYS if self.is_latency else ()
        return {key: value for key, value in dump(self).items() if key not in unused}

    @property
    def is_latency(self) -> bool:
        return self.ttft is not None or self.tpot is not None

    @property
    def allowance(self) -> float:
        """The share of requests that may be late, or may queue."""
        return self.max_late or self.max_queued

    @property
    def learns(self) -> bool:
        """Whether what one replica can carry is learned, and not stated."""
        return self.slots is None
