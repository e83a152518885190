"""A fleet, as its file describes it."""

import json
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trimtab.model.config.capacity_checks import capacity_problems
from trimtab.model.config.compute import Compute, Traffic
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.objective import Limits, Objective
from trimtab.model.config.offer import DEFAULT_POOL, Offer, offer_for, with_guessed_prices
from trimtab.model.config.pool_checks import pool_problems
from trimtab.model.config.pools import Pool, PoolName, RolloutRules, SpotRules, SwapRules
from trimtab.model.config.presets import Preset, check_scrape, find_preset, in_flight_preset
from trimtab.model.config.rejection import RejectedError
from trimtab.model.config.schedule import Schedule
from trimtab.model.config.section import Section, is_unset
from trimtab.model.config.shorthand import InstanceType, with_shorthand_expanded
from trimtab.model.config.signals import DemandSource, Scrape, Signal
from trimtab.model.config.sources import CloudWatch, Total
from trimtab.model.config.units import Amount, Count, Duration, Share
from trimtab.model.config.warm_pool import WarmPool

LONGEST_WINDOW_S = 3600
SCARCE_HOLD_S = 900.0
MOST_REPLICAS = 5000
MOST_SCHEDULES = 50
MOST_POOLS = 20
# The state is one DynamoDB item, of at most 400 kB. This much is for replicas and their counters, and the rest is for
# launches, drains and replicas that have gone.
STATE_BUDGET_BYTES = 360_000
# Each pair is the compressed size of one replica's record, and of its reading for one scrape that has counters. Both
# contain the replica's ID, which is longer for a task than for an instance.
INSTANCE_BYTES, TASK_BYTES = (38, 32), (50, 42)
# An objective that learns adds this to each replica's reading: the engine's work, and a histogram for each limit.
WORK_BYTES, TAIL_BYTES = 32, 25
LEARNED_BYTES = 8_000  # the most that such an objective learns about one pool
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$"


class Replicas(Section):
    min: Count = 1
    max: Count = Field(ge=1, le=MOST_REPLICAS)
    """The most replicas to run, including the buffer."""
    buffer: Count = 0
    """Spare replicas on top of the need."""

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}); lower min or raise max")
        return self


class RateLimit(Section):
    """The most that the fleet may change in one period, as a number of replicas or a percentage."""

    replicas: Count | None = Field(default=None, ge=1)
    percent: Count | None = Field(default=None, ge=1)
    period: Duration = Field(default=15.0, gt=0, le=LONGEST_WINDOW_S)

    @field_validator("percent", mode="before")
    @classmethod
    def _allow_the_sign(cls, value: object) -> object:
        return value.removesuffix("%").strip() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.replicas is None) == (self.percent is None):
            raise ValueError("give either replicas or percent, as in {replicas: 4, period: 15s}")
        return self


_ALL, _FOUR = RateLimit(percent=100), RateLimit(replicas=4)


class ScaleUp(Section):
    tolerance: Share = Field(default=0.1, le=1)
    window: Duration = Field(default=0.0, le=LONGEST_WINDOW_S)
    """The fleet grows only as far as the lowest count that was wanted during this time."""
    limits: tuple[RateLimit, ...] = (_ALL, _FOUR)
    select: Literal["most", "least"] = "most"
    """Follow the limit that allows the most change, or the least."""


class ScaleDown(Section):
    tolerance: Share = Field(default=0.1, lt=1)
    window: Duration = Field(default=300.0, le=LONGEST_WINDOW_S)
    """The fleet shrinks only as far as the highest count that was wanted during this time."""
    when_scarce: Duration = Field(
        default=SCARCE_HOLD_S, le=1800, exclude_if=lambda seconds: seconds == SCARCE_HOLD_S
    )
    """Spare instances are kept this much longer if EC2 has lately refused launches in their pool. 0 turns it off."""
    limits: tuple[RateLimit, ...] = (_ALL,)
    select: Literal["most", "least"] = "most"
    """Follow the limit that allows the most change, or the least."""


class LaunchLimits(Section):
    batch: Count = Field(default=20, ge=1, le=100)
    """The most replicas that one launch call asks for."""
    in_flight: Count = Field(default=200, ge=1)
    """The most replicas that may be requested or starting at once."""


class Health(Section):
    unhealthy_after: Duration = 30.0
    """A replica that has failed every check for this long leaves routing."""
    replace_after: Duration = 120.0
    """An unhealthy replica that has not recovered after this long is replaced."""
    hung_after: Duration = 180.0
    """A replica with requests in flight whose token counters stay flat this long is unhealthy. 0 turns it off."""
    max_tick_failures: Count = Field(default=5, ge=1)
    """After this many failed ticks in a row, the fleet reports itself failing and its scheduled ticks back off."""


class Zero(Section):
    """Applies when `replicas.min` is 0."""

    idle: Duration = Field(default=900.0, ge=10)
    """The last replica goes after this long with no load."""
    wake_on: tuple[Literal["alb_503", "alarm", "command"], ...] = ()
    """What wakes the fleet, besides outside signals and schedules."""


class DrainRules(Section):
    timeout: Duration = Field(default=900.0, le=86400)
    """The longest that a drain waits for requests in flight."""
    grace_period: Duration = Field(default=0.0, le=3600)
    """A further wait between the last request and the stop."""
    settle: Duration = Field(default=30.0, le=600)
    """The wait after deregistration before a replica may count as idle, so that routers and gauges catch up."""
    poll: Duration = Field(default=5.0, ge=1, le=300)
    in_flight: str | None = None
    """The preset or selector that counts requests in flight. By default it follows from the signals."""

    @field_validator("in_flight")
    @classmethod
    def _check_in_flight(cls, text: str | None) -> str | None:
        return None if text is None else check_scrape(text)


class Fleet(Section):
    name: str = Field(pattern=NAME_PATTERN, coerce_numbers_to_str=True)
    mode: Literal["active", "shadow"] = "active"
    """In shadow mode ticks decide and record, and change nothing."""
    replicas: Replicas
    compute: Compute | None = None
    """What the replicas run on. Only `apply` needs it, so a file for a backtest may leave it out."""
    traffic: Traffic = Traffic()
    endpoint: Endpoint = Endpoint()
    signals: tuple[Signal, ...] = Field(min_length=1, max_length=10)
    silent_replicas: Literal["on_target", "overloaded"] = "on_target"
    scale_up: ScaleUp = ScaleUp()
    scale_down: ScaleDown = ScaleDown()
    interval: Duration = Field(default=15.0, ge=10, le=60)
    boot_time: Duration = Field(default=300.0, le=86400)
    """The time from a launch to serving. trimtab uses this guess until it has measured some boots."""
    startup_timeout: Duration = Field(default=1200.0, gt=0, le=86400)
    launch: LaunchLimits = LaunchLimits()
    health: Health = Health()
    drain: DrainRules = DrainRules()
    zero: Zero = Zero()
    schedules: tuple[Schedule, ...] = Field(default=(), max_length=MOST_SCHEDULES)
    pools: dict[PoolName, Pool] = Field(default_factory=dict, max_length=MOST_POOLS)
    instance_types: tuple[InstanceType, ...] = Field(default=(), min_length=1, exclude=True)
    """Shorthand for one pool of each of these types, named after it."""
    warm_pool: WarmPool | None = Field(default=None, exclude_if=is_unset)
    capacities: dict[str, Amount] = Field(default_factory=dict)
    """The load that one replica carries, by accelerator. A key is a type (A100) or a type and count (A100:8)."""
    alert_topic: str | None = Field(
        default=None,
        pattern=r"^arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+$",
        examples=["arn:aws:sns:us-east-1:123456789012:chat-team"],
        exclude_if=is_unset,
    )
    """The SNS topic for this fleet's alerts, in place of the stack's. List it in the stack's AlertTopicArns."""
    max_hourly_cost: Amount | None = None
    idle_timeout: Duration = 300.0
    """With a demand signal, a node that has had nothing to do for this long is drained."""
    spot: SpotRules = SpotRules()
    swap: SwapRules = SwapRules()
    rollout: RolloutRules = RolloutRules()

    @model_validator(mode="before")
    @classmethod
    def _objectives_hold_by_themselves(cls, data: Any) -> Any:
        """Default the scale-down window to 0 if every signal has an objective.

        An objective decides for itself how long to keep capacity, so it gets a window only if the file sets one.
        """
        signals = data.get("signals") if isinstance(data, dict) else None
        if not isinstance(signals, list | tuple) or not signals:
            return data
        if not all(isinstance(signal, dict) and signal.get("objective") for signal in signals):
            return data
        down = data.get("scale_down", {})
        return data | {"scale_down": {"window": 0} | down} if isinstance(down, dict) else data

    @model_validator(mode="before")
    @classmethod
    def _types_are_pools(cls, data: Any) -> Any:
        return with_shorthand_expanded(data) if isinstance(data, dict) else data

    @field_validator("instance_types")
    @classmethod
    def _only_the_pools_remain(cls, _: tuple[str, ...]) -> tuple[str, ...]:
        """So the fleet equals one whose file spells the pools out, as the stored one does."""
        return ()

    @model_validator(mode="after")
    def _can_wake(self) -> Self:
        wakers = self.zero.wake_on or self.schedules or any(signal.can_wake for signal in self.signals)
        if self.replicas.min == 0 and not wakers:
            raise ValueError(
                "replicas.min is 0, but nothing could wake the fleet; add a promql or cloudwatch signal, "
                "a schedule, or `zero: {wake_on: [alb_503]}` (or alarm, or command)"
            )
        group = self.compute and not self.compute.owned  # `apply` finds a group's own target group
        if "alb_503" in self.zero.wake_on and not (self.target_groups or group):
            raise ValueError("zero.wake_on has alb_503, which needs traffic.target_group; add it")
        return self

    @model_validator(mode="after")
    def _schedules_fit(self) -> Self:
        if (floor := max((schedule.min for schedule in self.schedules), default=0)) > self.replicas.max:
            raise ValueError(
                f"a schedule's min ({floor}) is above replicas.max ({self.replicas.max}); raise max"
            )
        return self

    @model_validator(mode="after")
    def _sources_differ(self) -> Self:
        first: dict[str, object] = {}
        for signal in self.signals:
            if first.setdefault(signal.source.key, signal.source) != signal.source:
                raise ValueError(
                    f"two signals read {signal.source.key} in different ways; make them alike, or keep one"
                )
        return self

    @model_validator(mode="after")
    def _one_learner_each(self) -> Self:
        for key in self.learning:
            if sum(bool(signal.objective) and signal.source.key == key for signal in self.signals) > 1:
                raise ValueError(
                    f"{key} has two objectives, but one that learns must be the only one on its scrape; "
                    "keep one, which may have both ttft and tpot"
                )
        return self

    @model_validator(mode="after")
    def _pools_fit(self) -> Self:
        if problems := list(pool_problems(self)):
            raise ValueError("; ".join(problems))
        return self

    @model_validator(mode="after")
    def _capacity_fits(self) -> Self:
        if problems := list(capacity_problems(self)):
            raise RejectedError(problems)
        return self

    @model_validator(mode="after")
    def _state_fits(self) -> Self:
        if self.replicas.max > (most := self.most_replicas):
            raise ValueError(
                f"the stored state has room for the counters of at most {most:,} replicas; "
                "lower replicas.max, use fewer presets, objectives and target_rate signals, or split the fleet"
            )
        return self

    @property
    def most_replicas(self) -> int:
        """The highest `replicas.max` whose state can be stored."""
        tasks = self.compute and (self.compute.ecs_service or self.compute.ecs_tasks)
        each, per_scrape = TASK_BYTES if tasks else INSTANCE_BYTES
        each += per_scrape * len(self.metered)
        each += sum(WORK_BYTES + TAIL_BYTES * (bool(o.ttft) + bool(o.tpot)) for o in self.learning.values())
        room = STATE_BUDGET_BYTES - LEARNED_BYTES * len(self.learning) * max(1, len(self.pools))
        room -= INSTANCE_BYTES[0] * (self.warm_pool.max if self.warm_pool else 0)
        return min(MOST_REPLICAS, max(0, room) // each)

    @cached_property
    def demand(self) -> DemandSource | None:
        return next((signal.demand for signal in self.signals if signal.demand), None)

    @cached_property
    def usage_scrapes(self) -> dict[str, Scrape]:
        """The scrapes of what each node has in use, by resource name. The key "" is for all resources together."""
        if not self.demand:
            return {}
        names, gauge = sorted({name for offer in self.offers for name in offer.resources}), self.demand.in_use
        each = {
            name: Scrape(scrape=f"{gauge}{{resource={json.dumps(name, ensure_ascii=False)}}}")
            for name in names
        }
        return {"": Scrape(scrape=gauge)} | each

    @cached_property
    def offers(self) -> tuple[Offer, ...]:
        """One offer per pool. A fleet that lists no pools has a single default pool."""
        base, pools = self.compute.owned if self.compute else None, self.pools or {DEFAULT_POOL: Pool()}
        offers = [offer_for(name, pool, base, self.capacities) for name, pool in pools.items()]
        return with_guessed_prices(offers, self.signals[0].per_replica)

    @cached_property
    def reserves(self) -> bool:
        """Whether any pool names reservations."""
        return any(pool.reserved for pool in self.pools.values())

    @cached_property
    def totals(self) -> tuple[Total, ...]:
        """Everything that a tick reads from outside the fleet."""
        sources = (signal.source for signal in self.signals)
        return tuple({each.key: each for each in sources if not isinstance(each, Scrape)}.values())

    @cached_property
    def wake_metric(self) -> CloudWatch | None:
        """The load balancer's 503 count, if it may wake the fleet. It is read only while no replica carries."""
        wanted = "alb_503" in self.zero.wake_on and self.target_groups
        return CloudWatch(alb_503=self.target_groups[0]) if wanted else None

    @property
    def doorbell(self) -> CloudWatch | None:
        """The name of `wake_metric` in the first release."""
        return self.wake_metric

    @property
    def target_groups(self) -> list[str]:
        return [
            arn for arn in (self.traffic.target_group, *(p.target_group for p in self.pools.values())) if arn
        ]

    @cached_property
    def scrapes(self) -> tuple[Scrape, ...]:
        """Everything that a tick reads from each replica."""
        wanted = (*(signal.source for signal in self.signals), *self.in_flight, *self.usage_scrapes.values())
        scrapes = {scrape.key: scrape for scrape in wanted if isinstance(scrape, Scrape)}
        for key, objective in self.learning.items():
            limits = Limits(ttft=objective.ttft, tpot=objective.tpot)
            scrapes[key] = scrapes[key].model_copy(update={"work": limits})
        return tuple(scrapes.values())

    @cached_property
    def learning(self) -> dict[str, Objective]:
        """The objectives that learn what a replica can carry, by the key of their scrape."""
        return {
            s.source.key: s.objective for s in self.signals if s.scrape and s.objective and s.objective.learns
        }

    @property
    def learns_capacity(self) -> bool:
        """Whether the first signal, which otherwise gives capacity its unit, is an objective that learns."""
        objective = self.signals[0].objective
        return objective is not None and objective.learns

    @cached_property
    def counters(self) -> frozenset[str]:
        """The keys of the scrapes whose value is itself a counter of requests."""
        return frozenset(
            s.source.key for s in self.signals if s.scrape and s.target_rate and not find_preset(s.scrape)
        )

    @cached_property
    def metered(self) -> frozenset[str]:
        """The keys of the scrapes that include a counter. The state keeps their last readings, to take differences."""
        presets = {s.key for s in self.scrapes if (preset := find_preset(s.scrape)) and preset.waiting}
        return self.counters | presets

    @cached_property
    def in_flight(self) -> tuple[Scrape, ...]:
        """The scrapes that must all read zero before a replica counts as idle."""
        if self.drain.in_flight:
            return (Scrape(scrape=self.drain.in_flight),)
        for signal in self.signals:
            if preset := in_flight_preset(signal.scrape or ""):
                return (Scrape(scrape=preset),)
        gauges = (signal.source for signal in self.signals if not signal.target_rate)
        return tuple(source for source in gauges if isinstance(source, Scrape))

    @cached_property
    def server(self) -> Preset | None:
        """The preset of the replicas' server, if any scrape shows which server it is."""
        return next(filter(None, (find_preset(in_flight_preset(s.scrape) or "") for s in self.scrapes)), None)

    @cached_property
    def engine(self) -> Preset | None:
        """The preset of the replicas' server, if that is how requests in flight are counted."""
        preset = find_preset(self.in_flight[0].scrape) if self.in_flight else None
        return preset if preset and preset.waiting else None
