"""From settings to adapters."""

import os
import time
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Self

import boto3
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from trimtab.aws.adapters import compute_for, traffic_for
from trimtab.aws.clients import Clients
from trimtab.aws.pacing import DEFAULT_PERCENT, Pacer
from trimtab.aws.runtime.buckets import DynamoBuckets
from trimtab.aws.runtime.drainer import StepFunctionsDrainer
from trimtab.aws.runtime.invoke import invoke
from trimtab.aws.runtime.queue import TickQueue
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.signals.cloudwatch import read_total
from trimtab.aws.signals.secrets import authorization, bearer, endpoint_headers
from trimtab.aws.signals.sigv4 import sign
from trimtab.control.drain import Progress
from trimtab.metrics.remote import RemoteMetrics
from trimtab.metrics.routers import ModelRouterTraffic, ask_probe
from trimtab.model.config.demand import Demand
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.sources import CloudWatch, Total
from trimtab.model.decision import DrainOrder
from trimtab.model.observation import Reading
from trimtab.ports import Ports, Traffic


class Settings(BaseModel):
    """Where one stack's parts are. A function is told only of those that it uses."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    stack: str = Field(min_length=1)
    table: str = Field(min_length=1)
    queue_url: str = ""
    probe_function: str = ""
    state_machine: str = ""
    api_percent: str = ""  # of each of AWS's rate limits

    @classmethod
    def from_env(cls) -> Self:
        return cls(**{name: os.environ.get(f"TRIMTAB_{name.upper()}", "") for name in cls.model_fields})


@dataclass(frozen=True, slots=True)
class OutsideTotals:
    """Sends each source to whoever can reach it."""

    clients: Clients
    probe: RemoteMetrics

    def total(self, source: Total) -> Reading:
        if isinstance(source, CloudWatch):
            return read_total(self.clients, source, now())
        if region := source.server.managed_region:
            from trimtab.metrics.promql import query_total  # slow to import, and most ticks need none

            return query_total(source, signer=partial(sign, self.clients.session, region))
        return self.probe.query(source, authorization(self.clients, source.server))

    def demand(self, url: str) -> Demand:
        return self.probe.demand(url)


def now() -> float:
    """The only clock. The local cloud replaces it, so call it as `wiring.now()`."""
    return time.time()


def build_ports(settings: Settings, session: boto3.Session | None = None) -> Ports:
    clients = _clients(session)
    probe = RemoteMetrics(
        partial(invoke, clients, settings.probe_function), credentials=partial(endpoint_headers, clients)
    )
    store = DynamoStore(clients, settings.table, _clock)
    share = float(settings.api_percent or DEFAULT_PERCENT) / 100
    return Ports(
        store=store,
        compute=partial(compute_for, clients, settings.stack, clock=_clock),
        traffic=partial(_traffic, clients, settings.stack, probe),
        metrics=probe,
        drainer=StepFunctionsDrainer(clients, settings.state_machine, _first_progress),
        clock=_clock,
        outside=OutsideTotals(clients, probe),
        paced=Pacer(DynamoBuckets(store), share, _clock, time.sleep).paced,
    )


def build_queue(settings: Settings, session: boto3.Session | None = None) -> TickQueue:
    return TickQueue(_clients(session), settings.queue_url, _clock)


@cache
def progress_codec() -> TypeAdapter[Progress]:
    return TypeAdapter(Progress)


def _traffic(clients: Clients, stack: str, probe: RemoteMetrics, fleet: Fleet) -> Traffic | None:
    if fleet.traffic.model_router:
        return ModelRouterTraffic(partial(ask_probe, probe.invoke), partial(bearer, clients), stack, fleet)
    return traffic_for(clients, fleet)


def _clock() -> float:
    return now()


def _clients(session: boto3.Session | None) -> Clients:
    """Clients outlive a call, to keep their connections, for as long as they would be made the same."""
    aws_environment = frozenset(pair for pair in os.environ.items() if pair[0].startswith("AWS_"))
    return _clients_for(session, aws_environment)


@lru_cache(maxsize=4)
def _clients_for(session: boto3.Session | None, _aws_environment: object) -> Clients:
    return Clients(session or boto3.Session())


def _first_progress(order: DrainOrder) -> str:
    return progress_codec().dump_json(Progress(order)).decode()
