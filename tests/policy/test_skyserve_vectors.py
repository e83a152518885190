"""SkyServe's recorded answers, against the tick's stages. Each deliberate difference is a rule with a test."""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from tests.scenarios.story import fleet
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Observation, Reading
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.model.state import Rollout, Sizing, State
from trimtab.policy.capacity.catalog import catalog_of
from trimtab.policy.capacity.exact import exact
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.bounds import bound
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import need_from_total
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.sizing.zero import scale_to_zero
from trimtab.policy.supply.draining import pick_victims
from trimtab.policy.supply.stage import meet

# A launch that has no machine yet cannot be drained, so these stages are given provisioning replicas as starting.
PHASES = {"provisioning": Phase.STARTING, "starting": Phase.STARTING, "ready": Phase.SERVING}
NOW = 1000.0


def turn_of(**settings):
    plain = {"traffic": {}, "swap": {"payback": 0}, "zero": {"wake_on": ["command"]}}
    rate = {"promql": "rate", "prometheus": {"url": "http://127.0.0.1:9"}, "target": 1}
    config = fleet(**plain | {"signals": [rate], "launch": {"in_flight": 5000}} | settings)
    return Turn(Spec(config), config, NOW, Observation(NOW), Trail())


def members_after(turn, catalog, replicas, need):
    """Bounds and supply, for a need in the catalog's unit."""
    target, least = bound(turn.fleet, View(NOW, 0, 0, 0, 0, {}, scale=catalog.scale), need, turn.trail)
    memory = Sizing(buffer=turn.fleet.replicas.buffer * catalog.scale.spare)
    state = State(replicas=tuple(replicas), rollout=Rollout(turn.fleet.offers))
    state = meet(turn, state, catalog, Sized(need, target, memory, need, least))
    return [replica for replica in state.replicas if replica.is_member(turn.fleet, NOW)]


def gpu_turn(row, **settings):
    """SkyServe knows no prices. At one price for all, the cheapest mix is the fewest replicas."""
    names = {*row["capacity"], *(replica["accelerator"] for replica in row["replicas"])}
    pools = {name.replace(":", "-"): {"accelerator": name, "price": 1} for name in sorted(names)}
    turn = turn_of(pools=pools, capacities=row["capacity"], **settings)
    return turn, {offer.pool.replace("-", ":"): offer for offer in turn.fleet.offers}


def sizes(row, *statuses):
    table = {name.partition(":")[0]: exact(capacity) for name, capacity in row["capacity"].items()}
    chosen = [r for r in row["replicas"] if not statuses or r["status"] in statuses]
    found = (table.get(r["accelerator"].partition(":")[0], min(table.values())) for r in chosen)
    return sorted(found, reverse=True)


def recommend(row):
    """The count of members after one round, and their capacity."""
    exactly = {"scale_up": {"tolerance": 0}, "scale_down": {"tolerance": 0}}
    turn, offers = gpu_turn(row, replicas={"min": row["min"], "max": row["max"]}, **exactly)
    config = turn.fleet
    catalog = catalog_of(config, config.offers, config.offers)
    replicas = [
        Replica(f"i-{n}", PHASES[r["status"]], n, offer=offers[r["accelerator"]].key)
        for n, r in enumerate(row["replicas"])
    ]
    held = max(1, catalog.capacity(replicas))
    need = need_from_total(config, config.signals[0], catalog.scale, Reading(row["rate"]), held, turn.trail)
    idle = not need.active and not row["min"]
    wanted = scale_to_zero(config, View(NOW, held, 0, 0, 0, {}), turn.trail) if idle else need.wanted
    members = members_after(turn, catalog, replicas, wanted)
    return len(members), [exact(catalog.offers[replica.offer].capacity) for replica in members]


def difference(row):
    rate, ready = exact(row["rate"]), sizes(row, "ready")
    if not row["replicas"] and rate:
        return "empty"
    if not rate and not row["min"]:
        return "idle"
    if rate and sum(ready) <= rate < sum(sizes(row)):
        return "booting"
    if rate < sum(ready) and any(sum(ready[:k]) == rate for k in range(1, len(ready))):
        return "equal"
    return None


def showing(rows, name):
    found = [row for row in rows("capacity_recommend") if difference(row) == name]
    assert found
    return found


def clamped(row, count):
    return min(max(count, row["min"]), row["max"])


def test_counts_equal_skyserves_where_it_has_no_flaw(rows):
    for row in showing(rows, None):
        assert recommend(row)[0] == row["expected"], row


def test_an_empty_fleet_is_sized_from_the_rate(rows):
    for row in showing(rows, "empty"):
        needed = math.ceil(exact(row["rate"]) / exact(max(row["capacity"].values())))
        assert recommend(row)[0] == clamped(row, needed), row


def test_an_idle_fleet_with_min_0_reaches_zero(rows):
    for row in showing(rows, "idle"):
        assert recommend(row)[0] == 0, row


def test_booting_replicas_are_kept_while_they_are_needed(rows):
    for row in showing(rows, "booting"):
        count, kept = recommend(row)
        assert sum(kept) >= exact(row["rate"]) or count == row["max"], row
        assert count <= max(row["min"], len(row["replicas"])), row


def test_capacity_equal_to_the_rate_is_enough(rows):
    for row in showing(rows, "equal"):
        ready = sizes(row, "ready")
        enough = next(k for k in range(len(ready)) if sum(ready[:k]) == exact(row["rate"]))
        assert recommend(row)[0] == clamped(row, enough), row


def victims(row):
    turn, offers = gpu_turn(row)
    versions = sorted({replica["version"] for replica in row["replicas"]})
    known = [replace(o, key=f"{o.pool}/{version}") for version in versions for o in offers.values()]
    phases = PHASES | {"provisioning": Phase.REQUESTED}
    members = [
        Replica(
            str(r["id"]),
            phases[r["status"]],
            r["id"],
            offer=f"{offers[r['accelerator']].pool}/{r['version']}",
        )
        for r in row["replicas"]
    ]
    catalog, count = catalog_of(turn.fleet, known, known), row["remove"]
    return [int(r.id) for r in pick_victims(turn, catalog, members, count, lambda _, gone: len(gone) < count)]


def kinds(row, ids):
    by_id = {replica["id"]: replica for replica in row["replicas"]}
    return [(by_id[n]["status"], sizes(row | {"replicas": [by_id[n]]}), by_id[n]["version"]) for n in ids]


def has_twin_pools(row):
    names = {replica["accelerator"] for replica in row["replicas"]}
    return len(set(sizes(row))) < len(names)


def test_the_order_of_leaving_is_skyserves_with_status_put_first(rows):
    plain = [row for row in rows("scale_in_order") if not has_twin_pools(row)]
    assert {row["expected"] == row["expected_status_first"] for row in plain} == {True, False}
    for row in plain:
        assert victims(row) == row["expected_status_first"], row


def test_between_pools_of_equal_worth_the_earlier_pool_goes_before_the_newer_replica(rows):
    twins = [row for row in rows("scale_in_order") if has_twin_pools(row)]
    assert twins
    for row in twins:
        ours, names = victims(row), {r["id"]: r["accelerator"] for r in row["replicas"]}
        assert kinds(row, ours) == kinds(row, row["expected_status_first"]), row
        for first, second in pairwise(ours):
            if kinds(row, [first]) == kinds(row, [second]):
                assert (names[first], -first) < (names[second], -second), row


def markets(row, most_spot=None):
    """The totals of spot and on-demand after one round."""
    turn = turn_of(
        pools={"on_demand": {"price": 2}, "spot": {"market": "spot", "price": 1, "max": most_spot}},
        spot={"on_demand_base": row["base_on_demand"], "cover": row["dynamic"]},
        replicas={"min": 0, "max": 500, "buffer": row["overprovision"]},
    )
    offers = turn.fleet.offers
    replicas = [
        Replica(f"{offer.pool}-{status}-{n}", PHASES[status], n, offer=offer.key)
        for offer in offers
        for status in ("ready", "starting")
        for n in range(row[f"{offer.pool}_{status}"])
    ]
    members = members_after(turn, catalog_of(turn.fleet, offers, offers), replicas, row["target"])
    counts = Counter(replica.offer for replica in members)
    return counts[offers[1].key], counts[offers[0].key]


def running(row, market):
    return row[f"{market}_ready"] + row[f"{market}_starting"]


def departures(row):
    """The rules by which we differ from SkyServe that bear on this row."""
    target, base = row["target"], row["base_on_demand"]
    total = target + row["overprovision"]
    gap = row["expected_on_demand"] > base
    open_need = target - row["spot_ready"]
    rules = {
        "asleep": not target and total,
        "base_holds_spares": target and base > target and total > target,
        "no_cover_for_coming_spot": gap
        and row["expected_on_demand"] > min(open_need, running(row, "on_demand")),
        "on_demand_waits": min(open_need, running(row, "on_demand")) > row["expected_on_demand"],
        "spot_waits": target
        and row["on_demand_ready"] < base
        and running(row, "spot") > row["expected_spot"],
    }
    return {name for name, applies in rules.items() if applies}


def under(rows, rule):
    found = [row for row in rows("fallback") if rule in departures(row)]
    assert found
    return found


def test_the_markets_equal_skyserves_where_no_rule_departs(rows):
    plain = [row for row in rows("fallback") if not departures(row)]
    assert plain
    for row in plain:
        assert markets(row) == (row["expected_spot"], row["expected_on_demand"]), row


def test_spot_is_bought_as_skyserve_buys_it(rows):
    for row in rows("fallback"):
        if not departures(row) & {"asleep", "base_holds_spares", "spot_waits"}:
            assert markets(row)[0] == row["expected_spot"], row


def test_spot_that_cannot_be_had_is_covered_as_skyserve_covers_it_but_for_the_spares(rows):
    short = [
        r for r in rows("fallback") if r["dynamic"] and r["base_on_demand"] + r["spot_ready"] < r["target"]
    ]
    assert {bool(row["overprovision"]) for row in short} == {True, False}
    for row in short:
        on_demand = markets(row | {"spot_starting": 0}, most_spot=row["spot_ready"])[1]
        assert on_demand == row["target"] - row["spot_ready"], row
        assert on_demand == row["expected_on_demand"] or row["overprovision"], row


def test_a_fleet_at_zero_keeps_no_spares(rows):
    for row in under(rows, "asleep"):
        assert markets(row) == (0, 0), row


def test_a_base_above_the_need_holds_spares_too(rows):
    for row in under(rows, "base_holds_spares"):
        assert markets(row)[1] == row["base_on_demand"], row


def test_no_cover_is_bought_for_spot_that_is_coming_or_kept_for_the_spares(rows):
    for row in under(rows, "no_cover_for_coming_spot"):
        kept = min(running(row, "on_demand"), row["target"] - row["spot_ready"])
        assert markets(row)[1] == max(row["base_on_demand"], kept), row


def test_on_demand_that_carries_the_need_stays_until_spot_serves_even_without_cover(rows):
    for row in under(rows, "on_demand_waits"):
        assert markets(row)[1] == min(running(row, "on_demand"), row["target"] - row["spot_ready"]), row


def test_spot_stands_in_for_the_base_until_the_base_serves(rows):
    for row in under(rows, "spot_waits"):
        total = row["target"] + row["overprovision"]
        assert markets(row)[0] == min(running(row, "spot"), total - row["on_demand_ready"]), row
