"""`trimtab probe`: what a tick would read from one metrics page."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from trimtab.cli.output import BadInput, Failure, json_option, print_json, say
from trimtab.ports import PortError

if TYPE_CHECKING:
    from trimtab.metrics.credentials import Headers
    from trimtab.model.config.objective import Limits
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
@click.option("--ttft", metavar="TIME", help="Count the requests whose first token took longer, such as 2s.")
@click.option(
    "--tpot", metavar="TIME", help="Count the requests whose later tokens took longer, such as 50ms."
)
@click.option(
    "--ca",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="PEM file of the authority that signed the server's certificate.",
)
@click.option("--server-name", help="The name on the server's certificate.")
@click.option("--bearer", metavar="ARN", help="A secret or SSM parameter that holds a token to send.")
@click.option(
    "--header",
    "headers",
    metavar="NAME=ARN",
    multiple=True,
    help="A header to send, and the secret with its value.",
)
@click.option("--profile", help="The AWS profile with which those secrets are read.")
@json_option
def command(
    source: str,
    signal: str,
    aggregate: Literal["sum", "max", "mean"] | None,
    ttft: str | None,
    tpot: str | None,
    ca: Path | None,
    server_name: str | None,
    bearer: str | None,
    headers: tuple[str, ...],
    profile: str | None,
    as_json: bool,
) -> None:
    """Read a signal from a metrics page, as a tick would.

    \b
    Examples:
      trimtab probe http://localhost:8000/metrics --signal vllm
      trimtab probe http://localhost:8000/metrics --signal vllm --ttft 2s --tpot 50ms
      trimtab probe page.prom --signal 'jobs{state="busy"}' --aggregate max
    """
    from trimtab.cli.views.latency import latencies, latency_lines
    from trimtab.metrics.readings import read_page
    from trimtab.model.config.presets import find_preset

    scrape, limits = _scrape(signal, aggregate), _limits(signal, ttft, tpot)
    if (ca or server_name) and not source.lower().startswith("https://"):
        raise BadInput("--ca and --server-name apply only to an https:// URL")
    if (bearer or headers) and "://" not in source:
        raise BadInput("--bearer and --header apply only to a URL")
    secrets = _secrets(bearer, headers, profile) if bearer or headers else {}
    body = _download(source, ca, server_name, secrets) if "://" in source else _read_file(source)
    reading = read_page(body, [scrape])[scrape.key]
    if reading.value is None:
        raise BadInput(f"{source}: {reading.problem}")
    parts = {
        "load": reading.value,
        "waiting": reading.waiting,
        "finished": reading.finished,
        "progress": reading.progress,
    }
    preset = find_preset(signal)
    timed = latencies(body, preset, limits) if preset and preset.waiting else {}
    if as_json:
        print_json({"signal": scrape.key, **parts, **{key: asdict(each) for key, each in timed.items()}})
        return
    for name, value in parts.items():
        if value is not None:
            say(f"{name:<9}{value:>14,.12g}  {_MEANINGS[name]}")
    for key, latency in timed.items():
        for line in latency_lines(key, latency):
            say(line)


def _limits(signal: str, ttft: str | None, tpot: str | None) -> "Limits":
    from pydantic import ValidationError

    from trimtab.model.config.objective import Limits, Objective
    from trimtab.model.config.objective_checks import check_source

    try:
        limits = Limits.model_validate({"ttft": ttft, "tpot": tpot})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"--{first['loc'][0]}: {first['ctx'].get('error', first['msg'])}") from None
    if limits.ttft or limits.tpot:
        try:
            check_source(Objective(ttft=limits.ttft, tpot=limits.tpot), signal, "scrape")
        except ValueError as error:
            raise BadInput(str(error)) from None
    return limits


def _scrape(signal: str, aggregate: Literal["sum", "max", "mean"] | None) -> "Scrape":
    from trimtab.model.config.presets import check_aggregate, check_scrape
    from trimtab.model.config.signals import Scrape

    try:
        check_aggregate(check_scrape(signal), aggregate)
    except ValueError as error:
        raise BadInput(str(error)) from None
    return Scrape(scrape=signal, aggregate=aggregate)


def _secrets(bearer: str | None, headers: tuple[str, ...], profile: str | None) -> "Headers":
    from pydantic import ValidationError

    from trimtab.aws.signals.secrets import endpoint_headers
    from trimtab.cli.connection import StackChoice, sign_in
    from trimtab.model.config.endpoint import Endpoint

    if not all("=" in each for each in headers):
        raise BadInput("--header takes a name and a secret's ARN; write it like X-Api-Key=ARN")
    arns = dict(each.split("=", 1) for each in headers)
    try:
        endpoint = Endpoint(bearer=bearer, headers=arns)
    except ValidationError as error:
        first = error.errors()[0]
        option = "".join(f"--{str(key).removesuffix('s')}: " for key in first["loc"])
        raise BadInput(f"{option}{first['ctx']['error']}") from None
    with sign_in(StackChoice("", profile, (bearer or min(arns.values())).split(":")[3])) as clients:
        try:
            return endpoint_headers(clients, endpoint)
        except (
            PortError
        ) as error:  # the usual advice is about the stack's roles, and these are the caller's rights
            raise Failure(str(error).replace("is in the stack's CredentialArns", "you may read it")) from None


def _read_file(path: str | Path) -> bytes:
    from trimtab.metrics.client import FetchError, decompress

    try:
        body = Path(path).read_bytes()
        return decompress(body, "gzip" if body.startswith(b"\x1f\x8b") else "identity")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; give a file, or a URL that starts with http://") from None
    except FetchError as error:
        raise BadInput(f"{path}: {error}") from None


def _download(source: str, ca: Path | None, server_name: str | None, secrets: "Headers") -> bytes:
    import asyncio

    from pydantic import ValidationError
    from yarl import URL

    from trimtab.metrics.client import DENIED, FetchError, open_client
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
        async with open_client(endpoint, secrets) as client:
            return await client.page(url if url.path_qs != "/" else url.with_path(endpoint.metrics_path))

    try:
        return asyncio.run(fetch())
    except FetchError as error:
        fix = (
            "check that the secret is the server's key"
            if secrets
            else "give the ARN of the server's key in --bearer, and in endpoint.bearer"
        )
        raise Failure(f"{source}: {error}" + (f"; {fix}" if str(error) in DENIED else "")) from None
