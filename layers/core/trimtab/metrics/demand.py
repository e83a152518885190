"""Demand from a scheduler's URL. It is JSON only, since the functions carry no YAML library."""

import asyncio

from pydantic import ValidationError
from yarl import URL

from trimtab.metrics.client import FetchError, OutOfSocketsError, open_client
from trimtab.model.config.demand import Demand
from trimtab.model.config.endpoint import Endpoint
from trimtab.ports import PortError

TIMEOUT_S = 4.0
MAX_QUOTED_CHARS = 140  # problems are stored with every tick


def fetch_demand(url: str, timeout_s: float = TIMEOUT_S) -> Demand:
    """Raises PortError, whose text leaves out the URL: that may hold a token."""
    try:
        return Demand.model_validate_json(asyncio.run(_page(url, timeout_s)))
    except ValidationError as error:
        first = error.errors()[0]
        what = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        raise PortError(f"the scheduler's answer is not demand as JSON ({what[:MAX_QUOTED_CHARS]})") from None
    except FetchError as error:
        raise PortError(f"the scheduler cannot be read: {error}") from None
    except OutOfSocketsError:
        raise PortError("the probe ran out of sockets") from None
    except ValueError:
        raise PortError("the demand signal's url is not valid; correct it") from None


async def _page(url: str, timeout_s: float) -> bytes:
    async with open_client(Endpoint(timeout=timeout_s)) as client:
        return await client.page(URL(url))
