"""What a fleet's signals would read, given the simulated queues."""

import re
from collections.abc import Callable
from enum import StrEnum

from trimtab.model.config.presets import PRESETS, find_preset
from trimtab.model.config.signals import Scrape, Signal
from trimtab.model.config.sources import CloudWatch
from trimtab.model.config.terms import WorkSeries
from trimtab.model.observation import Reading, Work
from trimtab.sim.queueing.queues import BacktestError as BacktestError
from trimtab.sim.queueing.queues import Station
from trimtab.sim.queueing.token_engine import TokenStation

_NOT_TRAFFIC = re.compile(r"cpu|gpu_util|utili[sz]ation|memory|latency|duration|seconds|bytes|tokens", re.I)
_RATE = re.compile(r"\bi?rate\s*\(")


class Quantity(StrEnum):
    IN_FLIGHT = "requests in flight"
    RUNNING = "requests running"
    WAITING = "requests waiting"
    SLOT_USE = "the share of slots in use"
    RATE = "requests per second"


def quantity_of(signal: Signal) -> Quantity:
    watch = signal.cloudwatch
    if signal.target_rate or (watch and watch.alb_requests):
        return Quantity.RATE
    if signal.objective or (watch and watch.sqs_backlog):
        return Quantity.IN_FLIGHT
    text = signal.scrape or signal.promql or ""
    if preset := find_preset(text):
        return Quantity.SLOT_USE if preset.kv_use else Quantity.IN_FLIGHT
    if isinstance(signal.source, CloudWatch) or signal.kind == "latency" or _NOT_TRAFFIC.search(text):
        raise BacktestError(
            f"the signal {signal.key} cannot be worked out from traffic; "
            "backtest a copy of the file that sizes on requests in flight or on a request rate"
        )
    return Quantity.RATE if _RATE.search(text) else _named_in(text)


def _named_in(text: str) -> Quantity:
    """Known metric names say what they count. Any other gauge is taken for requests in flight."""
    words = set(re.findall(r"[\w:]+", text))
    found = {
        quantity
        for preset in PRESETS.values()
        for quantity, terms in (
            (Quantity.RUNNING, preset.running),
            (Quantity.WAITING, preset.waiting),
            (Quantity.SLOT_USE, preset.kv_use),
        )
        if any(selector.name in words for term in terms for selector in term.selectors)
    }
    return found.pop() if len(found) == 1 else Quantity.IN_FLIGHT


GAUGES: dict[Quantity, Callable[[Station], float]] = {
    Quantity.IN_FLIGHT: lambda station: station.running + station.waiting,
    Quantity.RUNNING: lambda station: station.running,
    Quantity.WAITING: lambda station: station.waiting,
    Quantity.SLOT_USE: lambda station: station.kv_use,
    Quantity.RATE: lambda station: station.finished,  # a replica shows it as a counter
}


def reader(scrape: Scrape, quantity: Quantity) -> Callable[[Station], Reading]:
    """A preset gives the parts that its server publishes, and no more."""
    preset = find_preset(scrape.scrape)
    if not (preset and preset.waiting):
        gauge = GAUGES[quantity]
        return lambda station: Reading(gauge(station))
    counts, series, limits = bool(preset.finished), preset.work, scrape.work

    def read(station: Station) -> Reading:
        finished = station.finished if counts else None
        # An engine of plain slots counts no tokens.
        work = (
            _published(station.work(limits), series)
            if limits and series and isinstance(station, TokenStation)
            else None
        )
        return Reading(
            station.running + station.waiting, "", station.waiting, finished, station.progress, work
        )

    return read


def _published(work: Work, series: WorkSeries) -> Work:
    return work._replace(
        kv_use=work.kv_use if series.kv_use else None,
        ttft=work.ttft if series.ttft else None,
        tpot=work.tpot if series.tpot else None,
    )
