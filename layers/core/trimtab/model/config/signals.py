"""Signals: the sources of load that a fleet is sized on, and how much one replica should carry."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from trimtab.model.config.measures import TOTAL, Guess, Measures, guess_measures
from trimtab.model.config.objective import Limits
from trimtab.model.config.objective import Objective as Objective
from trimtab.model.config.objective_checks import check_source
from trimtab.model.config.presets import check_aggregate, check_scrape, find_preset
from trimtab.model.config.section import Section, is_unset
from trimtab.model.config.selector import METRIC_NAME, parse_selector
from trimtab.model.config.sources import CloudWatch, Prometheus, PromQl, Total
from trimtab.model.config.units import Amount, Duration


class Scrape(Section):
    """One number to take from each replica's metrics page."""

    scrape: str
    """A preset such as `vllm`, or a selector such as `jobs{state="busy"}`."""
    aggregate: Literal["sum", "max", "mean"] | None = None
    """How a selector's series combine on one replica; the default is sum. Presets know their own."""
    work: Limits | None = Field(default=None, exclude_if=is_unset)
    """If set, the reading includes the engine's work, with its latency histograms cut down to these limits."""

    _check_scrape = field_validator("scrape")(check_scrape)

    @cached_property
    def key(self) -> str:
        """The name under which this scrape's readings are kept, in surveys and in the state."""
        return f"{self.aggregate}({self.scrape})" if self.aggregate else self.scrape


class DemandSource(Section):
    url: str | None = Field(
        default=None, pattern=r"^https?://[^\s@]+$", examples=["http://scheduler.internal/demand"]
    )
    """The URL of a scheduler in the VPC that serves the demand. Without it, use `trimtab demand set`."""
    in_use: str = Field(default="resources_in_use", pattern=f"^{METRIC_NAME}$", examples=["resources_in_use"])
    """The gauge in which each node reports what is in use, with a `resource` label."""


class Signal(Section):
    scrape: str | None = None
    """A preset such as `vllm`, or a selector such as `jobs{state="busy"}`, read from each replica."""
    aggregate: Literal["sum", "max", "mean"] | None = None
    """How a selector's series combine on one replica; the default is sum. Presets know their own."""
    promql: str | None = Field(default=None, min_length=1)
    """A query that gives one figure for the whole fleet."""
    prometheus: Prometheus | None = None
    cloudwatch: CloudWatch | None = None
    """A metric that gives one figure for the whole fleet."""
    measures: Measures | None = Field(default=None, exclude_if=is_unset)
    """What a promql or cloudwatch signal gives. It is a total unless its name and statistic clearly say otherwise."""
    demand: DemandSource | None = None
    """Scale on pending work and the resources that it needs, instead of on a load."""
    target: Amount | None = None
    """The value that one replica should carry."""
    target_rate: Amount | None = None
    """For a counter: the requests per second that one replica should carry."""
    objective: Objective | None = None
    """A limit on latency or on queueing, in place of a target. trimtab finds the cheapest fleet that meets it."""
    window: Duration = Field(default=60.0, ge=10, le=600)
    """The time over which a request rate is averaged."""

    @field_validator("scrape")
    @classmethod
    def _check_scrape(cls, text: str | None) -> str | None:
        return None if text is None else check_scrape(text)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self.one_of("scrape", "promql", "cloudwatch", "demand")
        self.one_of("target", "target_rate", "objective", *(["demand"] if self.demand else []))
        if (self.promql is None) != (self.prometheus is None):
            raise ValueError("promql and prometheus go together, as in {promql: ..., prometheus: {url: ...}}")
        if self.scrape:
            check_aggregate(self.scrape, self.aggregate)
        elif self.aggregate:
            raise ValueError("aggregate is for scrape; remove it, and have the query give the fleet's total")
        if self.target_rate:
            self._check_counter()
        if self.measures:
            self._check_measures()
        if self.objective:
            kind = "promql" if self.promql else "cloudwatch" if self.cloudwatch else "scrape"
            check_source(self.objective, self.scrape, kind)
        return self

    def _check_measures(self) -> None:
        if not (self.promql or self.cloudwatch):
            raise ValueError("measures is for promql and cloudwatch; remove it")
        if self.measures != "total" and not self.target:
            raise ValueError(f"measures: {self.measures} needs a target, which is the value to stay at")
        if (
            self.measures != "total"
            and self.cloudwatch
            and not (self.cloudwatch.metric or self.cloudwatch.expression)
        ):
            raise ValueError(f"{self.cloudwatch.key} is a total; remove measures")

    def _check_counter(self) -> None:
        preset = find_preset(self.scrape or "")
        if preset and not preset.finished:
            raise ValueError(f"{self.scrape} counts no requests; use target, or scrape a counter")
        if self.cloudwatch and not self.cloudwatch.alb_requests:
            raise ValueError("target_rate needs a counter or alb_requests; for other metrics use target")
        try:
            parse_selector(self.promql or "counter")
        except ValueError:
            raise ValueError(
                'with target_rate, promql is the counter alone, like requests_total{job="chat"}: a sum of '
                "counters falls when a replica leaves. For a query that gives a rate itself, use target"
            ) from None

    @cached_property
    def source(self) -> Scrape | Total:
        if self.promql and self.prometheus:
            # Prometheus computes each series' rate separately, so counter resets and replicas that come and go cannot
            # distort the sum.
            rate = f"sum(rate({self.promql}[{round(self.window)}s]))"
            return PromQl(query=rate if self.target_rate else self.promql, server=self.prometheus)
        if self.demand:
            return Scrape(scrape=self.demand.in_use)
        return self.cloudwatch or Scrape(scrape=self.scrape or "", aggregate=self.aggregate)

    @cached_property
    def key(self) -> str:
        """A name for what is measured.

        Like `source.key`, under which the state is kept, it omits the target. So editing the target keeps what was
        learned.
        """
        return f"rate({self.source.key})" if self.scrape and self.target_rate else self.source.key

    @cached_property
    def guess(self) -> Guess:
        """What the signal measures, and any doubt about that."""
        if self.measures:
            return Guess(self.measures)
        if isinstance(self.source, Scrape) or self.target_rate:
            return TOTAL
        return guess_measures(self.source)

    @cached_property
    def kind(self) -> Measures:
        return self.guess.measures

    @cached_property
    def per_replica(self) -> float:
        return (self.objective.slots if self.objective else self.target or self.target_rate) or 1.0

    @property
    def can_wake(self) -> bool:
        """Whether this signal can show demand while no replica is running.

        `alb_requests` cannot, because a load balancer with no targets counts no requests.
        """
        return not self.scrape and not (self.cloudwatch and self.cloudwatch.alb_requests)
