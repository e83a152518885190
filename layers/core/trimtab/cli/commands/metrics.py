"""`trimtab metrics`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

import click
from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.registry import Collector

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, Failure, json_option, print_json, warn
from trimtab.control.vitals import COUNTERS, GAUGES, Sample, last_record, vitals
from trimtab.model.codec import CorruptError, NewerFormatError
from trimtab.ports import PortError, Store

DEFAULT_BIND, DEFAULT_PORT = "127.0.0.1", 9464
HELP = GAUGES | COUNTERS | {"readable": "1 if the fleet's records could be read for this page."}


@click.command("metrics")
@click.argument("fleet", required=False)
@click.option("--serve", is_flag=True, help="Serve them over HTTP, read afresh for each scrape.")
@click.option("--bind", metavar="ADDRESS", help=f"The address to serve on.  [default: {DEFAULT_BIND}]")
@click.option("--port", type=click.IntRange(0, 65535), help=f"The port.  [default: {DEFAULT_PORT}]")
@stack_options
@json_option
def command(
    fleet: str | None, serve: bool, bind: str | None, port: int | None, choice: StackChoice, as_json: bool
) -> None:
    """Print the autoscaler's own metrics in Prometheus format, for FLEET or for every fleet.

    \b
    Example:
      trimtab metrics chat
      trimtab metrics --serve --port 9464
    """
    if not serve and (bind is not None or port is not None):
        raise BadInput("--bind and --port need --serve")
    if serve and as_json:
        raise BadInput("--serve speaks Prometheus's format only; leave out --json")
    name = None if fleet is None else fleet_name(fleet)
    with connect(choice) as connection:
        if name:
            connection.load(name)
        registry = CollectorRegistry()
        registry.register(FleetCollector(connection.ports.store, name))
        if serve:
            _serve(registry, bind or DEFAULT_BIND, DEFAULT_PORT if port is None else port)
        elif as_json:
            samples = (each for family in registry.collect() for each in family.samples)
            print_json({"samples": [{"name": s.name, "labels": s.labels, "value": s.value} for s in samples]})
        else:
            click.echo(generate_latest(registry), nl=False)


def _serve(registry: CollectorRegistry, bind: str, port: int) -> None:
    try:
        server, thread = start_http_server(port, bind, registry)
    except (OSError, UnicodeError) as error:
        raise Failure(f"cannot listen on {bind} port {port}: {error}") from error
    host = f"[{bind}]" if ":" in bind else bind
    click.echo(f"Serving http://{host}:{server.server_port}/metrics; Ctrl-C stops.", err=True)
    with server, suppress(KeyboardInterrupt):
        thread.join()


@dataclass(frozen=True)
class FleetCollector(Collector):
    store: Store
    fleet: str | None = None
    _reading = Lock()  # each scrape has a thread, and they share one boto3 session

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        with self._reading:
            names = [self.fleet] if self.fleet else sorted(self.store.fleets())
            samples = [(name, sample) for name in names for sample in self._samples(name)]
        for fleet, (name, value, labels) in samples:
            kind, suffix = ("counter", "_total") if name in COUNTERS else ("gauge", "")
            family = families.setdefault(name, Metric(f"trimtab_{name}", HELP[name], kind))
            family.add_sample(family.name + suffix, {"fleet": fleet, **dict(labels)}, value)
        return families.values()

    def _samples(self, fleet: str) -> Iterator[Sample]:
        """One unreadable fleet must not hide the others."""
        snapshot = None
        try:
            if snapshot := self.store.load(fleet):
                yield from vitals(snapshot, last_record(self.store, snapshot))
        except (PortError, CorruptError, NewerFormatError) as error:
            warn(f"{fleet} cannot be read: {error}")
            snapshot = None
        yield Sample("readable", int(bool(snapshot and snapshot.state)))
