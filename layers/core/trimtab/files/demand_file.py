"""Reading a demand file, in JSON or YAML. Problems are raised as a FleetFileError, just as for a fleet file."""

from os import PathLike

from trimtab.files.document import Bounds
from trimtab.files.fleet_file import Form
from trimtab.model.config.demand import Demand

# These bounds leave room for 10,000 bundles with labels, written as indented JSON.
DEMAND_BOUNDS = Bounds(most_bytes=8 * 1024 * 1024, most_values=300_000)

_DEMAND = Form(Demand, "demand", "the keys bundles, groups or floor, or {} for no demand", DEMAND_BOUNDS)


def load_demand(path: str | PathLike[str]) -> Demand:
    return parse_demand(_DEMAND.read_text(path), str(path))


def parse_demand(content: str | bytes, source: str = "<text>") -> Demand:
    return _DEMAND.parse(content, source)
