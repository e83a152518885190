"""The prices of the on-demand EC2 pools whose file gives none."""

from collections import defaultdict

from trimtab.aws.admin.preflight.findings import Findings
from trimtab.aws.admin.price_list import PriceList
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.pools import Pool
from trimtab.ports import PortError


def with_on_demand_prices(found: Findings, fleet: Fleet, pools: dict[str, Pool]) -> dict[str, Pool]:
    """Fill in the prices that are missing. A failed look-up is only a warning, unless the cost cap needs the price."""
    price_list, priced = PriceList(found.clients), dict(pools)
    failed: dict[tuple[str, str], list[str]] = defaultdict(
        list
    )  # pools, by the cause and what follows from it
    for offer in fleet.offers:
        instance_type = found.type_of(offer.pool)
        if offer.spot or offer.price or not instance_type:
            continue
        price: float | None
        try:
            price = price_list.on_demand(instance_type)
        except PortError as error:
            if price := _earlier_price(found, offer.pool, instance_type):
                failed[str(error), "the stored price is kept"].append(offer.pool)
            elif fleet.max_hourly_cost and not offer.reserved:
                text = f"max_hourly_cost cannot hold without the price of {instance_type}, and {error}"
                found.refuse(("pools", offer.pool), f"{text}; set `price` under pools.{offer.pool}")
            else:
                failed[str(error), _consequence(len(pools))].append(offer.pool)
        priced[offer.pool] = pools[offer.pool].model_copy(update={"price": price})
    for (cause, consequence), names in failed.items():
        which = f"pool{'s' * (len(names) > 1)} {', '.join(names)}"
        found.warnings.append(f"no price was found for {which} ({cause}), so {consequence}")
    return priced


def _consequence(pool_count: int) -> str:
    order = ", and pools with no price are tried last, in the file's order" if pool_count > 1 else ""
    return f"costs are incomplete{order}; set `price` under `pools`, in dollars an hour"


def _earlier_price(found: Findings, pool: str, instance_type: str) -> float | None:
    """The stored price of the pool, if it was on-demand and of the same type then."""
    if (spec := found.earlier) is None:
        return None
    for offer in spec.fleet.offers:
        then = spec.instance_types.get(offer.pool) or getattr(offer.settings, "instance_type", None)
        if (offer.pool, then, offer.spot) == (pool, instance_type, False):
            return offer.price or None
    return None
