"""Offers, which are what trimtab launches.

A pool is one kind of replica in the fleet file. Its version is a hash of its launch settings, and an offer is a pool
at one version.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from trimtab.model.config.compute import Ec2, EcsTasks
from trimtab.model.config.pools import OVERRIDES, Pool
from trimtab.model.config.task_sizes import Size

DEFAULT_POOL = "default"


@dataclass(frozen=True, slots=True)
class Offer:
    key: str  # pool/version, which each of its machines carries as a tag
    settings: Ec2 | EcsTasks | None = None  # None if trimtab cannot launch this offer
    capacity: float | None = None  # None means the first signal's figure for one replica
    price: float = 0.0  # 0 if unknown
    spot: bool = False
    min: int = 0
    max: int | None = None
    resources: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    reserved: bool = False  # it is launched only into its pool's reservations
    guessed_price: float = 0.0  # if its price is unknown: one that ranks it after the pools that have a price

    @property
    def pool(self) -> str:
        return pool_of(self.key)

    @property
    def full_price(self) -> float:
        return self.price or self.guessed_price

    @property
    def added_price(self) -> float:
        """What one more replica adds to the hourly bill. A reservation is billed whether or not it is used."""
        return 0.0 if self.reserved else self.full_price

    def most(self, default: int) -> int:
        """The pool's own maximum, or `default` if it has none."""
        return default if self.max is None else self.max


def pool_of(key: str) -> str:
    return key.partition("/")[0]


def version_of(key: str) -> str:
    return key.partition("/")[2]


def size_of(offer: Offer) -> Size:
    return Size(offer.resources.get("CPU", 0), offer.resources.get("memory", 0))


def at_size(base: Offer, size: Size) -> Offer:
    """Return the offer for the same pool and version at a larger task size.

    The size is added to the key, because a machine's tag must be enough to rebuild its offer.
    """
    settings = base.settings and base.settings.model_copy(update=size._asdict())
    # Scale the price by the larger of the CPU and memory ratios, so that the cost cap errs on the safe side.
    ratio = max(new / old for new, old in zip(size, size_of(base), strict=True) if old)
    resources = base.resources | {"CPU": size.cpu, "memory": size.memory}
    key = f"{base.key}@{size.cpu:g}x{size.memory:.0f}"
    return replace(base, key=key, settings=settings, price=base.price * ratio, resources=resources)


def unsized(key: str) -> tuple[str, Size | None]:
    """Split an offer's key into its pool/version and the size that `at_size` added, if any."""
    base, _, size = key.partition("@")
    match = re.fullmatch(r"(\d+(?:\.\d+)?)x(\d+)", size)
    return base, Size(float(match[1]), float(match[2])) if match else None


def offer_for(name: str, pool: Pool, base: Ec2 | EcsTasks | None, capacities: Mapping[str, float]) -> Offer:
    settings = None if base is None else _settings(pool, base)
    # Subnets are left out of the hash, because they change where a replica runs and not what it runs. Defaults are
    # left out too, so that a trimtab upgrade that adds a setting replaces no replicas. Any change to how the hash is
    # computed can replace every replica of every fleet.
    launched = settings.model_dump_json(exclude={"subnets"}, exclude_defaults=True) if settings else name
    version = hashlib.sha256(launched.encode()).hexdigest()[:8]
    capacity = pool.capacity
    if capacity is None and capacities:
        capacity = accelerator_capacity(pool.accelerator or "", capacities) or min(capacities.values())
    task = settings if isinstance(settings, EcsTasks) else pool
    sized = {resource: amount for resource, amount in (("CPU", task.cpu), ("memory", task.memory)) if amount}
    resources, labels = sized | pool.resources, {"pool": name} | pool.labels
    spot = pool.spot or _is_spot(settings)
    return Offer(
        key=f"{name}/{version}",
        settings=settings,
        capacity=capacity,
        price=pool.price or 0.0,
        spot=spot,
        min=pool.min,
        max=pool.max,
        resources=resources,
        labels=labels,
        reserved=pool.reserved,
    )


def with_guessed_prices(offers: Sequence[Offer], per_replica: float) -> tuple[Offer, ...]:
    """An unknown price must not make a pool look free, and so the first choice."""
    worst = max(offer.price / (offer.capacity or per_replica) for offer in offers)
    return tuple(
        offer
        if offer.price or not worst
        else replace(offer, guessed_price=1.01 * worst * (offer.capacity or per_replica))
        for offer in offers
    )


def _is_spot(settings: Ec2 | EcsTasks | None) -> bool:
    if isinstance(settings, EcsTasks):
        return settings.capacity_provider == "FARGATE_SPOT"
    return settings is not None and settings.market == "spot"


def _settings(pool: Pool, base: Ec2 | EcsTasks) -> Ec2 | EcsTasks:
    changes = {name: value for name in OVERRIDES if (value := getattr(pool, name)) is not None}
    if isinstance(base, Ec2):
        if pool.launch_template:
            changes.setdefault("version", "$Default")
        changes |= {"market": pool.market} if pool.market else {}
    elif pool.market and base.capacity_provider.startswith("FARGATE"):
        changes.setdefault("capacity_provider", "FARGATE_SPOT" if pool.spot else "FARGATE")
    return base.model_copy(update=changes)


def accelerator_capacity(accelerator: str, capacities: Mapping[str, float]) -> float | None:
    """Look up the capacity of an accelerator, or return None if it is unknown.

    `A100:8` means eight A100s, and `A100` means one. If `A100:8` has no entry, it gets eight times that of `A100`.
    """
    table = {_split(name): capacity for name, capacity in capacities.items()}
    kind, count = _split(accelerator)
    return table.get((kind, count)) or (table[kind, 1] * count if (kind, 1) in table else None)


def _split(accelerator: str) -> tuple[str, int]:
    kind, _, count = accelerator.partition(":")
    return kind.strip().upper(), int(count) if count.strip().isdecimal() else 1
