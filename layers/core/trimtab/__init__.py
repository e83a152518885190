"""A serverless autoscaler for model servers and HTTP services on plain AWS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trimtab import _moved  # noqa: F401 - importing it makes the old import paths work

if TYPE_CHECKING:
    from trimtab.client import clear_demand, get_demand, set_demand
    from trimtab.recommender import Recommender

__all__ = ["Recommender", "clear_demand", "get_demand", "set_demand"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `trimtab --help` does not pay for pydantic or boto3.
    if name in __all__:
        module = "trimtab.recommender" if name == "Recommender" else "trimtab.client"
        return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
