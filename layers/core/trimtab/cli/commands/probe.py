"""`trimtab probe`: what a tick would read from one metrics page."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from trimtab.cli.output import BadInput, Failure, json_option, print_json, say

if TYPE_CHECKING:
    from trimtab.model.config.signals import Scrape

_MEANINGS = {
    "load": "what a signal's target is compared with",
    "waiting": "the queued part of the load",
    "finished": "requests ended since the server started",
    "progress": "a counter that moves while the engine works",
}


@click.command("probe")
@click.argument("source", metavar="FILE_OR_URL")
@click.option("--signal", required=True, help="A preset such as vllm or vllm-kv, or a selector.")
@click.option(
    "--aggregate",
    type=click.Choice(["sum", "max", "mean"]),
    help="How a selector's series combine.  [default: sum]",
)
@click.option(
    "--ca",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="PEM file of the authority that signed the server's certificate.",
)
@click.option("--server-name", help="The name on the server's certificate.")
@json_option
def command(
    source: str,
    signal: str,
    aggregate: Literal["sum", "max", "mean"] | None,
    ca: Path | None,
    server_name: str | None,
    as_json: bool,
) -> None:
    """Read a signal from a metrics page, as a tick would.

    \b
    Examples:
      trimtab probe http://localhost:8000/metrics --signal vllm
      trimtab probe page.prom --signal 'jobs{state="busy"}' --aggregate max
    """
    from trimtab.metrics.readings import read_page

    scrape = _scrape(signal, aggregate)
    if (ca or server_name) and not source.lower().startswith("https://"):
        raise BadInput("--ca and --server-name apply only to an https:// URL")
    body = _download(source, ca, server_name) if "://" in source else _read_file(source)
    reading = read_page(body, [scrape])[scrape.key]
    if reading.value is None:
        raise BadInput(f"{source}: {reading.problem}")
    parts = {
        "load": reading.value,
        "waiting": reading.waiting,
        "finished": reading.finished,
        "progress": reading.progress,
    }
    if as_json:
        print_json({"signal": scrape.key, **parts})
        return
    for name, value in parts.items():
        if value is not None:
            say(f"{name:<9}{value:>14,.12g}  {_MEANINGS[name]}")


def _scrape(signal: str, aggregate: Literal["sum", "max", "mean"] | None) -> "Scrape":
    from trimtab.model.config.presets import check_aggregate, check_scrape
    from trimtab.model.config.signals import Scrape

    try:
        check_aggregate(check_scrape(signal), aggregate)
    except ValueError as error:
        raise BadInput(str(error)) from None
    return Scrape(scrape=signal, aggregate=aggregate)


def _read_file(path: str | Path) -> bytes:
    from trimtab.metrics.client import FetchError, decompress

    try:
        body = Path(path).read_bytes()
        return decompress(body, "gzip" if body.startswith(b"\x1f\x8b") else "identity")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; give a file, or a URL that starts with http://") from None
    except FetchError as error:
        raise BadInput(f"{path}: {error}") from None


def _download(source: str, ca: Path | None, server_name: str | None) -> bytes:
    import asyncio

    from pydantic import ValidationError
    from yarl import URL

    from trimtab.metrics.client import FetchError, open_client
    from trimtab.model.config.endpoint import Endpoint

    try:
        url = URL(source)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise BadInput(f"{source} is not an HTTP URL; write it like http://localhost:8000/metrics")
    try:
        endpoint = Endpoint(
            scheme="https" if url.scheme == "https" else "http",
            ca=_read_file(ca).decode(errors="replace") if ca else None,
            server_name=server_name,
        )
    except ValidationError:
        raise BadInput(f"{ca} is not a PEM certificate") from None

    async def fetch() -> bytes:
        async with open_client(endpoint) as client:
            return await client.page(url if url.path_qs != "/" else url.with_path(endpoint.metrics_path))

    try:
        return asyncio.run(fetch())
    except FetchError as error:
        raise Failure(f"{source}: {error}") from None
