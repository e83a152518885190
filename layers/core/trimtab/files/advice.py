"""Settings that are allowed, but may not do what their author expects."""

from collections.abc import Iterator, Mapping

from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import accelerator_capacity
from trimtab.model.config.pools import Pool
from trimtab.model.config.presets import PRESETS, find_preset, in_flight_preset, near_presets
from trimtab.model.config.units import format_duration


def advice(fleet: Fleet) -> Iterator[str]:
    watched = [scrape.scrape for scrape in fleet.in_flight]
    if not watched:
        yield (
            f"nothing says when a replica is idle, so every drain will last {format_duration(fleet.drain.timeout)}; "
            "set drain.in_flight to a preset, or to a selector that counts running and waiting requests"
        )
    elif not fleet.drain.in_flight and not fleet.demand and not any(map(in_flight_preset, watched)):
        yield (
            f"drains will take {' and '.join(watched)} at zero to mean that a replica is idle; "
            "set drain.in_flight to a selector that counts running and waiting requests"
        )
    if fleet.demand and fleet.model_fields_set & {"scale_up", "scale_down"}:
        yield "scale_up and scale_down do not apply to demand; use launch.in_flight and idle_timeout"
    if "triton" in watched and not fleet.drain.grace_period:
        yield (
            "without TensorRT-LLM, Triton has no gauge of running requests, so a drain sees only queued ones; "
            "set drain.grace_period to the length of your longest request"
        )
    if fleet.startup_timeout <= fleet.boot_time:
        yield (
            f"startup_timeout ({format_duration(fleet.startup_timeout)}) is no longer than boot_time "
            f"({format_duration(fleet.boot_time)}), so replicas may be stopped as they boot; raise it"
        )
    if fleet.replicas.min == 0 and not fleet.zero.wake_on and any(signal.promql for signal in fleet.signals):
        yield "at zero, a query on the replicas' own metrics has no answer and cannot wake the fleet"
    for scrape in fleet.scrapes:
        if not in_flight_preset(scrape.scrape) and (near := near_presets(scrape.scrape)):
            yield f"{scrape.scrape} is not a preset, so it is read as a metric's name; did you mean {near[0]}?"
    yield from signal_advice(fleet)
    yield from _pool_advice(fleet)
    yield from _warm_pool_advice(fleet)
    yield from _fallback_advice(fleet)


def signal_advice(fleet: Fleet) -> Iterator[str]:
    engine = fleet.server
    if engine and fleet.compute and not fleet.endpoint.health_path:
        yield (
            "without endpoint.health_path, a replica counts as ready when its port opens, which can be minutes before "
            f"its model has loaded; set it to {engine.health_path}"
        )
    if (
        engine
        and fleet.compute
        and fleet.endpoint.metrics_path == Endpoint().metrics_path != engine.metrics_path
    ):
        yield f"this server publishes its metrics at {engine.metrics_path}; set endpoint.metrics_path to that"
    if any(find_preset(scrape.scrape) is PRESETS["llamacpp-kv"] for scrape in fleet.scrapes):
        yield "current llama.cpp builds publish no KV-cache metric, so llamacpp-kv would read nothing; use llamacpp"
    for signal in fleet.signals:
        if signal.guess.doubt:
            yield (
                f"{signal.key} is taken for the whole fleet's total, but {signal.guess.doubt}; "
                "add `measures: total`, `measures: average` or `measures: latency` to the signal"
            )
        elif signal.kind != "total" and not signal.measures:
            yield (
                f"{signal.key} is sized as {'an average' if signal.kind == 'average' else 'a latency'}, going by its "
                f"wording; add `measures: {signal.kind}` to confirm that, or `measures: total` if it is a total"
            )


def _pool_advice(fleet: Fleet) -> Iterator[str]:
    on_ec2 = fleet.compute and fleet.compute.ec2  # where `apply` reads the accelerators that are left out
    for name, pool in fleet.pools.items():
        if pool.accelerator or not on_ec2:
            yield from unknown_accelerator(name, pool, fleet.capacities)
    capacities = {offer.capacity or fleet.signals[0].per_replica for offer in fleet.offers}
    if fleet.traffic.shares_evenly and len(capacities) > 1:
        yield (
            "the router gives every replica the same share, so each is sized as the weakest member, "
            f"which may be {min(capacities):g} where the largest carries {max(capacities):g}; "
            "give each pool a target_group, under traffic.listener_rule"
        )


def _warm_pool_advice(fleet: Fleet) -> Iterator[str]:
    if not fleet.warm_pool:
        return
    if spot := [offer.pool for offer in fleet.offers if offer.spot]:
        yield (
            f"Spot instances cannot be stopped, so those of {' and '.join(spot)} are terminated on scale-in; "
            "only the on-demand pools are kept warm"
        )
    if fleet.warm_pool.min > fleet.replicas.max:
        yield f"warm_pool.min is above replicas.max, so it is filled only to {fleet.replicas.max}, less what runs"
    if fleet.startup_timeout <= (boot_s := fleet.warm_pool.boot_time or 0):
        yield (
            f"startup_timeout ({format_duration(fleet.startup_timeout)}) is no longer than warm_pool.boot_time "
            f"({format_duration(boot_s)}), so started instances may be terminated as they boot; raise it"
        )


def _fallback_advice(fleet: Fleet) -> Iterator[str]:
    if fleet.rollout.max_unavailable >= fleet.replicas.max:
        yield "rollout.max_unavailable lets a rollout with no room stop every replica at once; lower it to avoid that"
    if fleet.reserves and not any(not offer.reserved and offer.max != 0 for offer in fleet.offers):
        stuck = "grow" if fleet.rollout.max_unavailable else "grow or roll out"
        rollouts = "" if fleet.rollout.max_unavailable else ", or at least set rollout.max_unavailable"
        yield (
            f"every pool launches only into reservations, so the fleet cannot {stuck} once they are full, and can "
            f"launch nothing once they end; add a pool with no reservations to fall back on{rollouts}"
        )
    ec2 = fleet.compute.ec2 if fleet.compute else None
    types = {pool.instance_type for pool in fleet.pools.values()}
    single = ec2.instance_type if ec2 and "instance_types" in fleet.model_fields_set else None
    if single and not types & {None, single}:
        yield f"instance_types replaces instance_type, so no {single} is launched; add it to the list"


def unknown_accelerator(name: str, pool: Pool, capacities: Mapping[str, float]) -> Iterator[str]:
    if capacities and pool.capacity is None and not accelerator_capacity(pool.accelerator or "", capacities):
        has = (
            f"{pool.accelerator}, which is not in capacities" if pool.accelerator else "no known accelerator"
        )
        yield (
            f"pool {name} has {has}, so it gets the smallest figure ({min(capacities.values()):g}); "
            "add the accelerator, or set the pool's capacity"
        )
