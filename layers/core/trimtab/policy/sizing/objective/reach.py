"""Tell when more replicas cannot keep a limit on latency, because requests miss it even on an idle replica."""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.model.learned import Band, Counts, Lateness
from trimtab.policy.sizing.objective.lateness import CLUSTER, chance, late_share

# Requests are sorted into bands by the utilisation at which they were served. The first LIGHT bands are light load.
BAND_EDGES, LIGHT = (0.18, 0.25, 0.35, 0.5), 3
# A band forgets with time, and holds no more requests than would allow this many late ones.
BAND_MEMORY_S, BAND_ALLOWS = 12 * 3600, 50
LEAST_APART = 1.25  # two bands give a slope only if their utilisations differ by this factor
# A limit on the time per token is taken up again once an idle engine would keep this share of it.
BACK_IN_REACH = 0.8


def set_aside(records: Mapping[str, Lateness]) -> set[str]:
    return {name for name, each in records.items() if each.out_of_reach}


def judged_on_idle_step(record: Lateness, too_slow: bool, allowance: float) -> Lateness:
    """A limit on the time per token cannot be kept if requests miss it and even an idle engine is `too_slow`."""
    missed = record.out_of_reach or _exceeds(record.recent.late, record.recent.requests, allowance)
    return replace(record, unavoidable=late_share(record.recent) if missed and too_slow else 0.0)


def judged_on_light_load(
    record: Lateness, new: Counts, use: float | None, usable: float, allowance: float, elapsed_s: float
) -> Lateness:
    """A limit on the first token cannot be kept if too many requests would miss it with no load at all.

    `use` is the utilisation at which the `new` requests were served, or None if that is unknown or a backlog delayed
    them. `usable` is the utilisation at which the objective is expected to be met.
    """
    kept = math.exp(-elapsed_s / BAND_MEMORY_S)
    bands = [_scaled(band, kept) for band in record.bands or [Band()] * (len(BAND_EDGES) + 1)]
    if use is not None and new.requests:
        place = bisect(BAND_EDGES, use)
        old = bands[place]
        band = Band(old.requests + new.requests, old.late + new.late, old.use + new.requests * use)
        bands[place] = _scaled(band, min(1.0, BAND_ALLOWS / allowance / band.requests))
    hopeless = record.out_of_reach or usable < BAND_EDGES[0]
    return replace(record, bands=tuple(bands), unavoidable=_unavoidable(record, bands, hopeless, allowance))


def _scaled(band: Band, factor: float) -> Band:
    return Band(factor * band.requests, factor * band.late, factor * band.use)


def _unavoidable(record: Lateness, bands: Sequence[Band], hopeless: bool, allowance: float) -> float:
    """The late share in the lightest band that says anything, if no fleet could bring it within the allowance."""
    for place, band in enumerate(bands[:LIGHT]):
        if not _exceeds(band.late, band.requests, allowance):
            if band.requests * allowance > band.late + CLUSTER:
                break  # the limit is kept at this load
            continue
        share = band.late / band.requests
        # If requests are now late far less often than they were under light load, then the prompts have changed.
        if late_share(record.recent) <= max(allowance, share / 2):
            break
        heavier = bands[place + 1 :]
        if hopeless or not place or any(_missed_when_idle(band, each, allowance) for each in heavier):
            return share
    return 0.0


def _missed_when_idle(light: Band, heavy: Band, allowance: float) -> bool:
    """The late share curves upwards with load, so the line through two bands cannot overstate it at no load."""
    if heavy.late < CLUSTER:
        return False
    light_use, heavy_use = light.use / light.requests, heavy.use / heavy.requests
    light_share, heavy_share = light.late / light.requests, heavy.late / heavy.requests
    highest_share = min(1.0, (heavy.late + chance(heavy.late)) / heavy.requests)
    # If the heavier load had far fewer late requests, then it was seen with other prompts.
    if heavy_use < LEAST_APART * light_use or heavy_share < 0.8 * light_share:
        return False
    slope = max(0.0, highest_share - light_share) / (heavy_use - light_use)
    return _exceeds(light.late, light.requests, allowance + slope * light_use)


def _exceeds(late: float, requests: float, share: float) -> bool:
    """Whether more than `share` of requests are late, by more than chance would explain."""
    return requests > 0 and late - chance(late) > share * requests
