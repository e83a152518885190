"""On-demand prices, from AWS's Price List API."""

import json
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import UnknownRegionError

from trimtab.aws.clients import Clients, port_errors
from trimtab.ports import PortError

# Each instance type has dozens of products. These select the plain Linux instance, and leave out the entries for
# reservations and Capacity Blocks, some of which have a price of zero.
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class PriceList:
    """The list prices of the clients' Region. An endpoint that has failed once is not asked again."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._region = clients, clients.session.region_name
        self._failures: dict[str, str] = {}

    def on_demand(self, instance_type: str) -> float:
        """Return the price in dollars an hour. Raises PortError, with the reason, if it cannot be found."""
        for endpoint in (each for each in self._endpoints() if each not in self._failures):
            try:
                with port_errors(f"pricing:GetProducts in {endpoint}"):
                    price = max(self._prices(endpoint, instance_type), default=0.0)
            except PortError as error:
                self._failures[endpoint] = str(error)
                continue
            if not price:
                raise PortError(f"AWS lists no on-demand price in dollars in {self._region}")
            return price
        raise PortError(next(iter(self._failures.values()), f"no Price List API serves {self._region}"))

    def _endpoints(self) -> list[str]:
        """The Regions of this partition that serve the API, with any on the same continent first.

        Each has the whole partition's prices, so another will do if an organization's policy forbids the first.
        """
        session = self._clients.session
        try:
            regions = session.get_available_regions("pricing", session.get_partition_for_region(self._region))
        except UnknownRegionError:
            return []
        continent = self._region.partition("-")[0]
        return sorted(regions, key=lambda each: (not each.startswith(continent), not each.startswith("us-")))

    def _prices(self, endpoint: str, instance_type: str) -> Iterator[float]:
        wanted = _PLAIN_LINUX | {"regionCode": self._region, "instanceType": instance_type}
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in wanted.items()]
        paginator = self._clients.pricing(endpoint).get_paginator("get_products")
        for text in paginator.paginate(ServiceCode="AmazonEC2", Filters=filters).search("PriceList[]"):
            try:
                yield from _hourly_dollars(json.loads(text))
            except (ValueError, TypeError, AttributeError) as error:  # botocore does not check this text
                raise PortError(
                    f"the Price List API in {endpoint} gave an unreadable product: {error}"
                ) from error


def _hourly_dollars(product: Any) -> Iterator[float]:
    for term in product.get("terms", {}).get("OnDemand", {}).values():
        for dimension in term.get("priceDimensions", {}).values():
            # China's prices are in yuan only.
            if dimension.get("unit") == "Hrs" and "USD" in dimension.get("pricePerUnit", {}):
                yield float(dimension["pricePerUnit"]["USD"])
