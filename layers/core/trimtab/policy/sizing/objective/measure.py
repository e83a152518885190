"""Measure demand and queueing at one tick."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from trimtab.model.config.signals import Objective
from trimtab.model.learned import Service
from trimtab.model.observation import Reading, usable
from trimtab.policy.sizing.backlog import with_queue
from trimtab.policy.sizing.throughput import Flow

# The service time is averaged over at least this many seconds and this many requests. It is not used until
# FEWEST_REQUESTS have finished.
SERVICE_AVERAGE_S, SERVICE_AVERAGE_REQUESTS, FEWEST_REQUESTS = 300, 100, 5
# Caps on demand per slot, without and with a queue. With no queue, demand cannot have been far above the slots, so a
# higher figure means that a counter has jumped.
MOST_PER_SLOT, MOST_PER_SLOT_QUEUED = 1.5, 20
# Without request counters the service time is unknown. This guess is used to turn a queue's length into a wait.
GUESSED_SERVICE_S = 10
# Where demand is a rate, it is the requests that arrive in this long.
COUNTED_S = 10


class Gauge(NamedTuple):
    """The requests that are running and waiting across the fleet at the moment of one scrape."""

    running: float
    queues: tuple[float, ...]  # the queue length of each replica that answered
    waiting: float
    told: bool  # the servers reported their queues; False if any was inferred from load above the slots
    slots: float


class Measure(NamedTuple):
    demand: float  # requests that would be running if none had to wait
    queued: float  # the share of arrivals that queue
    service_s: float | None  # None if demand came from the gauge alone
    service: Service
    served: float  # the part of the demand that is being served now


def read_gauge(
    readings: Mapping[str, Reading], slots_of: Callable[[str], float], stalled: Collection[str]
) -> Gauge | None:
    """Sum the replicas' readings, counting silent replicas as average. Returns None if fewer than half answered."""
    load, queues, told = 0.0, [], True
    for name, (value, _, waiting, *_) in readings.items():
        if value is None or not usable(value):
            continue
        if waiting is None or not usable(waiting):
            waiting, told = max(0.0, value - slots_of(name)), False
        if name in stalled:  # requests that are stuck on a hung server say nothing about demand
            value, waiting = min(value, slots_of(name)), 0.0
        load += value
        queues.append(min(waiting, value))
    if not queues or 2 * len(queues) < len(readings):
        return None
    scale, waiting = len(readings) / len(queues), sum(queues)
    return Gauge(
        max(0.0, load - waiting) * scale, tuple(queues), waiting * scale, told, sum(map(slots_of, readings))
    )


def measure(objective: Objective, gauge: Gauge, flow: Flow | None, service: Service) -> Measure:
    """Measure demand as the arrival rate times the service time, or from the gauge alone if those are unknown.

    A backlog raises neither the arrival rate nor the service time, so it cannot inflate the fleet.
    """
    if flow and gauge.told:
        service = _with_service_sample(service, gauge, flow)
    if flow and gauge.told and service.finished >= FEWEST_REQUESTS and service.busy_s > 0:
        service_s = service.busy_s / service.finished
        flow = _with_hang_ups(flow, gauge, service_s)
        demand = _demand_without_waits(service, gauge, flow, service_s)
        if is_long(gauge) and demand > gauge.running / 2:
            # The queue is hardly draining. It may have stopped growing only because its callers hang up, unseen.
            demand = max(demand, service.demand)
        queued = _queued(objective, gauge, max(flow.arrived / flow.elapsed_s, demand / service_s))
        return Measure(
            demand, queued, service_s, Service(service.busy_s, service.finished, demand), gauge.running
        )
    demand = with_queue(gauge.running, gauge.waiting)
    queued = _queued(objective, gauge, gauge.running / GUESSED_SERVICE_S)
    return Measure(demand, queued, None, Service(service.busy_s, service.finished, demand), gauge.running)


def measure_rate(
    objective: Objective, gauge: Gauge, flow: Flow, service: Service, throughput: float
) -> Measure:
    """Measure demand as the rate of arrivals. `throughput` is that of the serving replicas together.

    A request that lasts for many ticks brings work in all of them, so its arrival is spread over that time.
    """
    service = _with_service_sample(service, gauge, flow)
    service_s = service.busy_s / service.finished if service.finished >= FEWEST_REQUESTS else 0.0
    demand = flow.arrived / flow.elapsed_s * COUNTED_S
    demand = min(
        demand, max(throughput, COUNTED_S) * (MOST_PER_SLOT_QUEUED if gauge.waiting else MOST_PER_SLOT)
    )
    # Arrivals that have begun to queue are not spread, as they are already more than the replicas can take.
    if service_s > flow.elapsed_s and not (is_long(gauge) and demand > service.demand):
        demand += math.exp(-flow.elapsed_s / (service_s - flow.elapsed_s)) * (service.demand - demand)
    queued, served = _queued(objective, gauge, demand / COUNTED_S), flow.finished / flow.elapsed_s * COUNTED_S
    service = Service(service.busy_s, service.finished, demand)
    return Measure(demand, queued, service_s, service, min(demand, served))


def _with_hang_ups(flow: Flow, gauge: Gauge, service_s: float) -> Flow:
    """Add the requests that a long queue has hidden. Full slots turn over at the usual rate, whatever is counted."""
    if not is_long(gauge):
        return flow
    uncounted = max(0.0, gauge.running * flow.elapsed_s / service_s - flow.finished)
    return Flow(flow.elapsed_s, flow.arrived + uncounted, flow.finished + uncounted)


def is_long(gauge: Gauge) -> bool:
    return gauge.waiting > gauge.running / 2


def _demand_without_waits(service: Service, gauge: Gauge, flow: Flow, service_s: float) -> float:
    """The number of requests that would be running now if none had to wait.

    A request that lasts for many ticks is running during all of them, so its arrival is spread over that time.
    """
    if not gauge.waiting and service_s > 4 * flow.elapsed_s:
        return gauge.running
    kept = math.exp(-flow.elapsed_s / (service_s - flow.elapsed_s)) if service_s > flow.elapsed_s else 0.0
    demand = kept * service.demand + (1 - kept) * flow.arrived / flow.elapsed_s * service_s
    return min(
        demand, max(gauge.slots, gauge.running) * (MOST_PER_SLOT_QUEUED if gauge.waiting else MOST_PER_SLOT)
    )


def _with_service_sample(service: Service, gauge: Gauge, flow: Flow) -> Service:
    """Add this tick to the decaying sums whose ratio is the mean service time."""
    busy_s = gauge.running * flow.elapsed_s
    # Callers give up in a long queue. Service looks faster if the server counts them as finished, and slower if not.
    if is_long(gauge):
        return service
    kept = math.exp(-min(flow.elapsed_s / SERVICE_AVERAGE_S, flow.finished / SERVICE_AVERAGE_REQUESTS))
    return Service(kept * service.busy_s + busy_s, kept * service.finished + flow.finished, service.demand)


def _queued(objective: Objective, gauge: Gauge, arrivals_per_s: float) -> float:
    """Estimate the share of new requests that queue. A wait shorter than `full_wait` counts in proportion.

    A new request waits about as long as the requests in its replica's queue took to arrive.
    """
    if not gauge.waiting:
        return 0.0
    full_queue = arrivals_per_s / len(gauge.queues) * objective.full_wait
    return sum(1.0 if queue > full_queue else queue / full_queue for queue in gauge.queues if queue) / len(
        gauge.queues
    )
