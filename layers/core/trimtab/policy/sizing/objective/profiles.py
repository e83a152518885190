"""Keep a profile of each offer, and combine the profiles into the throughput of one unit of the fleet's capacity."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from trimtab.model.config.offer import pool_of
from trimtab.model.learned import Effort, Profile, Unit
from trimtab.model.observation import UNREAD, Reading, usable
from trimtab.policy.capacity.weights import nearest_profile, untried_weight
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.objective.engine import Limit, limit_of, with_progress
from trimtab.policy.sizing.objective.measure import COUNTED_S
from trimtab.policy.sizing.objective.progress import Progress, running_in

MOST_RUNNING_FADES_S, SLOTS_MEMORY_S = 86400, 600
# A new version starts from the last one's profile, which counts for this many of its own requests, and this share of
# the evidence on step times.
INHERITED_REQUESTS, INHERITED_SHARE = 20, 0.001
# Each change of weight may move replicas between pools. So weights have one decimal, and change only if they are wrong
# by this share, and by more than a small number of requests could explain.
WEIGHT_TOLERANCE, REQUESTS_NOISE = 0.12, 3


def profiled(
    old: Mapping[str, Profile], view: View, key: str, seen: Mapping[str, Progress], elapsed_s: float
) -> dict[str, Profile]:
    """The profiles, with what the serving replicas have shown since the last tick."""
    by_offer = defaultdict(list)
    for name, reading in view.readings[key].items():
        if usable(reading.value) and name not in view.stalled:
            by_offer[view.offers.get(name, "")].append(name)
    profiles, before = dict(old), view.before.get(key, {})
    for offer, names in by_offer.items():
        gauges = [(before.get(name, UNREAD), view.readings[key][name]) for name in names]
        profile = _with_slots(old.get(offer) or _inherited(old, offer), gauges, elapsed_s)
        moved = [seen[name] for name in names if name in seen and seen[name].counts_tokens]
        profiles[offer] = with_progress(profile, moved, elapsed_s) if moved else profile
    return _of_known_offers(profiles, view)


def _inherited(profiles: Mapping[str, Profile], offer: str) -> Profile:
    if (old := nearest_profile(profiles, offer)) is None:
        return Profile(weight=untried_weight(profiles))
    share = INHERITED_REQUESTS / max(old.usual.requests, INHERITED_REQUESTS)
    usual = Effort(*[share * each for each in old.usual])
    moments = tuple(tuple([INHERITED_SHARE * each for each in row]) for row in old.moments)
    return replace(old, moments=moments, recent=usual, usual=usual, most_running=0.0)


def _of_known_offers(profiles: dict[str, Profile], view: View) -> dict[str, Profile]:
    """Drop the profiles of offers that are gone, except one that its pool's next version has yet to inherit."""
    if not view.offer_sizes or view.offer_sizes.keys() >= profiles.keys():
        return profiles
    heirs = {pool_of(key) for key in view.offer_sizes} - {
        pool_of(key) for key in view.offer_sizes if key in profiles
    }
    return {key: each for key, each in profiles.items() if key in view.offer_sizes or pool_of(key) in heirs}


def _with_slots(profile: Profile, gauges: list[tuple[Reading, Reading]], elapsed_s: float) -> Profile:
    """Learn the slots, as the requests that a replica runs while others wait."""
    running = [running_in(new) for _, new in gauges]
    most = max(*running, profile.most_running * math.exp(-elapsed_s / MOST_RUNNING_FADES_S))
    queueing = [
        (running_in(old) if old.waiting else 0, n)
        for n, (old, new) in zip(running, gauges, strict=True)
        if n and new.waiting
    ]
    slots = profile.slots
    if profile.step:
        # On a batching engine, requests also wait for compute and for the cache. They wait for a slot only if the
        # replica stays at the highest count that any has reached.
        slots = most if (most, most) in queueing else slots if max(running) <= slots else 0.0
    elif any(n >= most for _, n in queueing):
        slots = most if not slots or all(n >= most for _, n in queueing) else slots
    elif full := [n for was, n in queueing if was]:
        mean = sum(full) / len(full)
        slots += min(1.0, elapsed_s / SLOTS_MEMORY_S) * (mean - slots) if slots else mean
    elif slots and max(running) > slots:
        slots += min(1.0, elapsed_s / SLOTS_MEMORY_S) * (max(running) - slots)
    return replace(profile, slots=slots, most_running=most)


def limits_of(profiles: Mapping[str, Profile], unit: Unit, tpot_s: float | None = None) -> dict[str, Limit]:
    """The throughput of one replica, in `unit`, for each offer for which that is known."""
    if unit == "slots":
        # An offer that has never been full has at least as many slots as it has run requests.
        fewest = min((each.slots for each in profiles.values() if each.slots), default=math.inf)
        known = {key: each for key, each in profiles.items() if each.slots or each.most_running > fewest}
        return {key: Limit(each.slots or each.most_running, "slots") for key, each in known.items()}
    found = ((key, limit_of(each, tpot_s)) for key, each in profiles.items())
    return {
        key: Limit(limit.throughput * COUNTED_S * profiles[key].merit, limit.name)
        for key, limit in found
        if limit
    }


def per_unit(limits: Mapping[str, Limit], view: View) -> Limit | None:
    """The throughput of one unit of capacity among the serving replicas, and what limits most of them."""
    counts = {key: count for key, count in serving_offers(view).items() if key in limits}
    if not counts:
        return None
    units = sum(count * view.offer_sizes.get(key, 1) for key, count in counts.items())
    throughput = sum(count * limits[key].throughput for key, count in counts.items())
    return Limit(throughput / units, limits[max(counts, key=counts.__getitem__)].name)


def reweighed(
    profiles: dict[str, Profile], limits: Mapping[str, Limit], unit: Unit, view: View
) -> dict[str, Profile]:
    """Bring the offers' weights into line with their throughputs.

    The offer that carries the most keeps its weight, so that the fleet's present target keeps its meaning.
    """
    weights = {each.weight for each in profiles.values()}
    if len(weights) == 1 and weights != {1} and not view.scale.mixed:
        profiles = {key: replace(each, weight=1.0) for key, each in profiles.items()}
    counts = {key: count for key, count in serving_offers(view).items() if key in limits}
    if not counts or len(limits) < 2:
        return profiles
    main = max(counts, key=lambda key: counts[key] * limits[key].throughput)
    for key in limits:
        if key not in counts and unit == "requests" and not _alike(profiles[key].usual, profiles[main].usual):
            continue
        ratio, weight = limits[key].throughput / limits[main].throughput, profiles[main].weight
        requests = (
            min(profiles[each].usual.requests for each in (key, main)) if unit == "requests" else math.inf
        )
        rounded = weight if abs(math.log(ratio)) < WEIGHT_TOLERANCE else max(0.1, round(ratio * weight, 1))
        now_off, then_off = (abs(math.log(ratio * weight / each)) for each in (profiles[key].weight, rounded))
        if now_off > WEIGHT_TOLERANCE + REQUESTS_NOISE / math.sqrt(requests) and then_off < now_off / 2:
            profiles = profiles | {key: replace(profiles[key], weight=rounded)}
    return profiles


def _alike(one: Effort, other: Effort) -> bool:
    """Whether the requests were of about the same lengths, so that throughputs from different times can be compared."""
    return all(
        math.isclose(a / one.requests, b / other.requests, rel_tol=WEIGHT_TOLERANCE)
        for a, b in ((one.prompt_tokens, other.prompt_tokens), (one.output_tokens, other.output_tokens))
    )


def serving_offers(view: View) -> Mapping[str, int]:
    return Counter(view.offers.values()) if view.offers else {"": view.serving}
