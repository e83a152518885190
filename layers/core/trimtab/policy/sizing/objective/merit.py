"""Learn which of the offers that serve side by side has more late requests than its throughput accounts for.

A slow GPU or a small cache makes requests late at a lower utilisation. With one usable share for the whole fleet, that
would lower what every other offer counts for.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.model.config.objective import Objective
from trimtab.model.learned import Lateness, Profile
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.objective.engine import Limit
from trimtab.policy.sizing.objective.lateness import counted
from trimtab.policy.sizing.objective.measure import COUNTED_S
from trimtab.policy.sizing.objective.progress import Progress
from trimtab.policy.sizing.objective.sustained import CARRIED_S, STEEPNESS

# A merit changes by a factor of e for this many late requests more than expected, or by the same for this long if that
# is slower.
SURPLUS_LATE, FASTEST_S = 200, 600
LEAST_MERIT = 0.25
# The best serving offer has a merit of 1. If a better one has left, merits rise by a factor of e in this long.
RECOVERY_S = 4 * 3600
# If every offer has more than this share of its requests late, the cause is a common one, such as overload or a limit
# that is out of reach. Lateness then no longer rises steeply with utilisation, and the emptiest offer would look worst.
COMMONLY_LATE = 0.05


def with_merits(
    objective: Objective,
    profiles: dict[str, Profile],
    limits: Mapping[str, Limit],
    records: Mapping[str, Lateness],
    moved: Mapping[str, Progress],
    view: View,
    elapsed_s: float,
) -> dict[str, Profile]:
    by_offer = defaultdict(list)
    for name, progress in moved.items():
        if (key := view.offers.get(name, "")) in limits:
            by_offer[key].append(progress)
    if len(by_offer) > 1:
        profiles = _compared(objective, profiles, limits, records, by_offer, elapsed_s)
    best = max((profiles[key].merit for key in by_offer), default=1.0)
    if best == 1:
        return profiles
    factor = min(1 / best, math.exp(elapsed_s / RECOVERY_S))
    return {key: replace(each, merit=min(1.0, each.merit * factor)) for key, each in profiles.items()}


def _compared(
    objective: Objective,
    profiles: dict[str, Profile],
    limits: Mapping[str, Limit],
    records: Mapping[str, Lateness],
    by_offer: Mapping[str, Sequence[Progress]],
    elapsed_s: float,
) -> dict[str, Profile]:
    """Compare each offer's late requests with its expected part of the fleet's, given how full its replicas are."""
    uses, lates, parts, common = {}, {}, {}, True
    for key, seen in by_offer.items():
        requests, old = sum([each.admitted for each in seen]), profiles[key].use
        use = requests / len(seen) / elapsed_s * COUNTED_S / limits[key].throughput
        uses[key] = old + min(1.0, elapsed_s / CARRIED_S) * (use - old) if old else use
        counts = counted(objective, records, seen, 0, elapsed_s)[1]
        lates[key] = max(
            (each.late for name, each in counts.items() if not records[name].out_of_reach), default=0.0
        )
        common = common and lates[key] > max(COMMONLY_LATE, objective.allowance) * requests
        parts[key] = requests * min(1.0, uses[key]) ** STEEPNESS
    late, whole = sum(lates.values()), sum(parts.values())
    for key, use in uses.items():
        surplus = lates[key] - late * parts[key] / whole if whole and not common else 0.0
        # A change of merit moves the expected lateness STEEPNESS times as far. With many late requests, a fixed step
        # for each would overshoot, and the offers would take turns to look the stronger.
        per_e = max(SURPLUS_LATE, STEEPNESS * late * max(1.0, CARRIED_S / elapsed_s))
        step = max(-elapsed_s / FASTEST_S, min(elapsed_s / FASTEST_S, -surplus / per_e))
        merit = max(LEAST_MERIT, profiles[key].merit * math.exp(step))
        profiles[key] = replace(profiles[key], merit=merit, use=use)
    return profiles
