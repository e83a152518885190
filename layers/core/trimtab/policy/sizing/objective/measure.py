"""Demand and queueing at one tick."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from trimtab.model.config.signals import Objective
from trimtab.model.learned import Service
from trimtab.model.observation import Reading, usable
from trimtab.policy.sizing.throughput import Flow

# The service time is averaged over at least this long and this many requests, and needs a few to start from.
SERVICE_AVERAGE_S, SERVICE_AVERAGE_REQUESTS, FEWEST_REQUESTS = 300, 100, 5
# With no queue, demand cannot have been far above the slots. A count that says so has jumped.
MOST_PER_SLOT, MOST_PER_SLOT_QUEUED = 1.5, 20
# With only a gauge, a queue's length has to be turned into a wait with a guess at the service time.
GUESSED_SERVICE_S = 10


class Gauge(NamedTuple):
    running: float
    queues: tuple[float, ...]  # one per replica that was heard
    waiting: float
    told: bool  # the queues were reported, not inferred from the slots
    slots: float


class Measure(NamedTuple):
    demand: float  # requests that would be running if none had to wait
    queued: float  # the share of arrivals that queue
    service_s: float | None  # None if demand came from the gauge alone
    service: Service


def read_gauge(
    readings: Mapping[str, Reading], slots_of: Callable[[str], float], stalled: Collection[str]
) -> Gauge | None:
    """None if fewer than half were heard. The rest count as average."""
    load, queues, told = 0.0, [], True
    for name, (value, _, waiting, *_) in readings.items():
        if value is None or not usable(value):
            continue
        if waiting is None or not usable(waiting):
            waiting, told = max(0.0, value - slots_of(name)), False
        if name in stalled:  # what is stuck on a hung engine says nothing about demand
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
    """Demand is arrivals times service time. A backlog is in neither, so it cannot inflate the fleet."""
    if flow and gauge.told:
        service = _timed(service, gauge, flow)
    if flow and gauge.told and service.finished >= FEWEST_REQUESTS and service.busy_s > 0:
        service_s = service.busy_s / service.finished
        demand = _unhindered(service, gauge, flow, service_s)
        queued = _queued(objective, gauge, max(flow.arrived / flow.elapsed_s, demand / service_s))
        return Measure(demand, queued, service_s, Service(service.busy_s, service.finished, demand))
    demand = gauge.running + min(gauge.waiting, gauge.running)
    queued = _queued(objective, gauge, gauge.running / GUESSED_SERVICE_S)
    return Measure(demand, queued, None, Service(service.busy_s, service.finished, demand))


def _unhindered(service: Service, gauge: Gauge, flow: Flow, service_s: float) -> float:
    """A request that outlasts many ticks is running through all of them, so its arrival is spread over that time."""
    if not gauge.waiting and service_s > 4 * flow.elapsed_s:
        return gauge.running
    kept = math.exp(-flow.elapsed_s / (service_s - flow.elapsed_s)) if service_s > flow.elapsed_s else 0.0
    demand = kept * service.demand + (1 - kept) * flow.arrived / flow.elapsed_s * service_s
    return min(
        demand, max(gauge.slots, gauge.running) * (MOST_PER_SLOT_QUEUED if gauge.waiting else MOST_PER_SLOT)
    )


def _timed(service: Service, gauge: Gauge, flow: Flow) -> Service:
    busy_s = gauge.running * flow.elapsed_s
    # Callers that give up count as finished, so while many wait, only a longer time is believed.
    quicker = busy_s * service.finished < service.busy_s * flow.finished
    if quicker and gauge.waiting > gauge.running / 2:
        return service
    kept = math.exp(-min(flow.elapsed_s / SERVICE_AVERAGE_S, flow.finished / SERVICE_AVERAGE_REQUESTS))
    return Service(kept * service.busy_s + busy_s, kept * service.finished + flow.finished, service.demand)


def _queued(objective: Objective, gauge: Gauge, arrivals_per_s: float) -> float:
    """A newcomer waits about as long as its replica's queue took to arrive."""
    if not gauge.waiting:
        return 0.0
    full_queue = arrivals_per_s / len(gauge.queues) * objective.full_wait
    return sum(1.0 if queue > full_queue else queue / full_queue for queue in gauge.queues if queue) / len(
        gauge.queues
    )
