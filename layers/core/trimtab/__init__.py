"""A serverless autoscaler for model servers and HTTP services on plain AWS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trimtab import _moved  # noqa: F401 - importing it makes the old import paths work

if TYPE_CHECKING:
    from trimtab.client import Receipt, WrongFleetError, clear_demand, get_demand, set_demand
    from trimtab.files.fleet_file import FleetFileError
    from trimtab.model.config.demand import Demand, Posted
    from trimtab.model.decision import Reason
    from trimtab.ports import PortError
    from trimtab.recommender import Answer, Recommender

__all__ = [
    "Answer",
    "Demand",
    "FleetFileError",
    "PortError",
    "Posted",
    "Reason",
    "Receipt",
    "Recommender",
    "WrongFleetError",
    "clear_demand",
    "get_demand",
    "set_demand",
]

_DEFINED_IN = {
    "client": ("Receipt", "WrongFleetError", "clear_demand", "get_demand", "set_demand"),
    "files.fleet_file": ("FleetFileError",),
    "model.config.demand": ("Demand", "Posted"),
    "model.decision": ("Reason",),
    "ports": ("PortError",),
    "recommender": ("Answer", "Recommender"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `trimtab --help` does not pay for pydantic or boto3.
    for module, names in _DEFINED_IN.items():
        if name in names:
            return getattr(import_module(f"trimtab.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
