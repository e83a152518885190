"""Count the requests that missed each limit on latency."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from trimtab.model.config.objective import Objective
from trimtab.model.learned import Counts, Lateness
from trimtab.model.observation import Tail
from trimtab.policy.sizing.objective.progress import Progress

RECENT_S, CHARGED_S = 3600, 6 * 3600
FEWEST_REQUESTS = 1e-6  # a smaller number is only the remainder of an average
UNSEEN = 0.25  # stands in for a count of zero, which has no logarithm
CLUSTER = 3  # late requests come in groups of about this many, which makes their count less certain


def limits_in(objective: Objective) -> dict[str, float]:
    return {
        name: limit_s for name, limit_s in (("ttft", objective.ttft), ("tpot", objective.tpot)) if limit_s
    }


def counted(
    objective: Objective,
    old: Mapping[str, Lateness],
    seen: Sequence[Progress],
    gave_up: float,
    elapsed_s: float,
) -> tuple[dict[str, Lateness], dict[str, Counts]]:
    """Each limit's record with this tick added, and this tick's counts. Callers who `gave_up` missed ttft."""
    records, counts = {}, {}
    kept, charge_kept = math.exp(-elapsed_s / RECENT_S), math.exp(-elapsed_s / CHARGED_S)
    for name, limit_s in limits_in(objective).items():
        record = old[name] if name in old and old[name].limit_s == limit_s else Lateness(limit_s)
        tails = [tail for each in seen if (tail := each.ttft if name == "ttft" else each.tpot)]
        if tails:
            new = _from_histograms(tails, limit_s, record.recent)
        else:
            new = _from_steps(seen, limit_s) if name == "tpot" else Counts()
        if name == "ttft" and gave_up:
            new = new._replace(late=new.late + gave_up, gave_up=gave_up)
        recent = Counts(*[kept * a + b for a, b in zip(record.recent, new, strict=True)])
        records[name] = replace(record, recent=recent, charged=charge_kept * record.charged + new.late)
        counts[name] = new
    return records, counts


def late_shares(
    records: Mapping[str, Lateness], counts: Mapping[str, Counts], requests: float
) -> tuple[float, float]:
    """This tick's late requests over its `requests`: for all limits, and for those that more replicas can keep.

    Either can exceed 1 while a backlog is being served.
    """
    in_reach = [name for name, record in records.items() if not record.out_of_reach]

    def share(names: Collection[str]) -> float:
        # Each limit has the whole allowance, so only the one that is missed more often is charged.
        before = max((records[name].charged - counts[name].late for name in names), default=0.0)
        after = max((records[name].charged for name in names), default=0.0)
        return (after - before) / requests if requests > FEWEST_REQUESTS else 0.0

    return share(records), share(in_reach)


def late_share(counts: Counts) -> float:
    requests = counts.requests + counts.gave_up
    return min(1.0, counts.late / requests) if requests else 0.0


def chance(late: float) -> float:
    """How far a count of late requests may be from its mean."""
    return 2 * math.sqrt(CLUSTER * late)


def _from_histograms(tails: Sequence[Tail], limit_s: float, recent: Counts) -> Counts:
    requests, total_s = sum([tail.count for tail in tails]), sum([tail.total_s for tail in tails])
    over_lower, over_upper = (
        sum([tail.over_lower for tail in tails]),
        sum([tail.over_upper for tail in tails]),
    )
    late = over_upper
    if over_lower > over_upper:
        part = _late_part(tails[0], limit_s, recent.over_lower + over_lower, recent.over_upper + over_upper)
        # The history may hold an overload, whose tail was far longer than this tick's can be.
        if (most_over_upper := over_upper + chance(over_upper) + CLUSTER) < over_lower:
            part = min(part, _late_part(tails[0], limit_s, over_lower, most_over_upper))
        proven = sum([tail.over_lower for tail in tails if _late_on_average(tail, limit_s)])
        late += max(part * (over_lower - over_upper), proven)
    return Counts(requests, over_lower, over_upper, late, total_s)


def _late_part(edges: Tail, limit_s: float, over_lower: float, over_upper: float) -> float:
    """The share of the requests between two bucket edges that are above a limit between those edges.

    The number of requests above a latency is taken to fall as a power of that latency, from one edge to the other.
    """
    if edges.upper_s is None:
        return 1.0
    if edges.lower_s:
        place = math.log(limit_s / edges.lower_s) / math.log(edges.upper_s / edges.lower_s)
    else:
        place = limit_s / edges.upper_s
    lower, upper = over_lower + UNSEEN, over_upper + UNSEEN
    return max(0.0, min(1.0, (lower * math.pow(upper / lower, place) - upper) / (lower - upper)))


def _late_on_average(tail: Tail, limit_s: float) -> bool:
    """Whether the histogram's sum proves that the requests between the edges took longer than the limit, on average."""
    quick_s = (tail.count - tail.over_lower) * tail.lower_s
    return not tail.over_upper and tail.total_s - quick_s > tail.over_lower * limit_s


def _from_steps(seen: Sequence[Progress], limit_s: float) -> Counts:
    """With no histogram of requests' time per token, each request is judged by its replica's mean over the tick."""
    paced = [each for each in seen if each.step_s]
    tokens = sum([each.output_tokens for each in paced])
    if not tokens:
        return Counts()
    requests = sum([each.admitted for each in paced])
    slow = sum([each.output_tokens for each in paced if each.step_s > limit_s]) / tokens
    mean_s = sum([each.output_tokens * each.step_s for each in paced]) / tokens
    return Counts(requests, late=slow * requests, total_s=mean_s * requests)
