"""GetProducts of the Price List API, which moto does not have."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import product
from math import prod
from typing import Any

from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from werkzeug import Request, Response

from trimtab.local.isolation import REGION
from trimtab.local.shims.patching import around

_ENDPOINTS = ("us-east-1", "eu-central-1", "ap-south-1")
# A product is listed for every combination of these. Each value multiplies the price by its figure, which is made up,
# so that a query with a filter missing gets a wrong price, as it would from AWS.
_VARIANTS = {
    "regionCode": {"eu-west-1": 1.1, REGION: 1},
    "operatingSystem": {"Windows": 1.2, "Linux": 1},
    "tenancy": {"Dedicated": 1.1, "Shared": 1},
    "preInstalledSw": {"SQL Web": 1.1, "NA": 1},
    "capacitystatus": {"AllocatedCapacityReservation": 0, "Used": 1},
    "marketoption": {"CapacityBlock": 0, "OnDemand": 1},
}


class Prices:
    """Set the attributes to change a price, or to make look-ups fail."""

    def __init__(self) -> None:
        # Dollars an hour, as AWS listed them in July 2026. Any other type has no price.
        self.on_demand = {
            "g5.xlarge": 1.006,
            "g6.xlarge": 0.8048,
            "g6e.xlarge": 1.861,
            "g6e.12xlarge": 10.493,
            "p5.4xlarge": 6.88,
            "p5.48xlarge": 55.04,
        }
        self.allowed = set(_ENDPOINTS)  # the Regions in which the caller may use the API
        self.asked: list[str] = []  # the Region of each call

    def installed(self) -> AbstractContextManager[Any]:
        return around(DomainDispatcherApplication, "__call__", self._serve)

    def _serve(self, original: Callable[..., Any], app: Any, environ: Any, start_response: Any) -> Any:
        if environ.get("HTTP_X_AMZ_TARGET") != "AWSPriceListService.GetProducts":
            return original(app, environ, start_response)
        request = Request(environ)
        filters = json.loads(request.data).get("Filters", ())
        self.asked.append(region := request.headers["Authorization"].split("/")[2])
        body: dict[str, Any]
        if region in self.allowed:
            wanted = {each["Field"]: each["Value"] for each in filters}
            status, body = 200, {"FormatVersion": "aws_v1", "PriceList": list(self._products(wanted))}
        else:
            text = "The caller is not authorized to perform: pricing:GetProducts"
            status, body = 400, {"__type": "AccessDeniedException", "Message": text}
        response = Response(json.dumps(body), status, content_type="application/x-amz-json-1.1")
        return response(environ, start_response)

    def _products(self, wanted: dict[str, str]) -> Iterator[str]:
        """Each product is JSON inside a string, and its price is a string too."""
        variants: dict[str, Any] = {"instanceType": self.on_demand, **_VARIANTS}
        for values in product(*variants.values()):
            attributes = dict(zip(variants, values, strict=True))
            if wanted.items() <= attributes.items():
                price = prod(variants[name][value] for name, value in attributes.items())
                dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
                terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}}
                yield json.dumps({"product": {"attributes": attributes}, "terms": terms})
