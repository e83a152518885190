"""Moving a stored fleet between shadow and active mode."""

from dataclasses import replace
from typing import Literal

from trimtab.operate.apply import MOST_TRIES
from trimtab.ports import PortError, Store


def set_mode(store: Store, name: str, mode: Literal["active", "shadow"], now: float) -> None:
    """Everything else in the spec stays as it is."""
    for _ in range(MOST_TRIES):
        snapshot = store.load(name)
        if snapshot is None or snapshot.spec.fleet.mode == mode:
            return
        spec = snapshot.spec
        fleet = spec.fleet.model_copy(update={"mode": mode})
        if store.put_spec(replace(spec, fleet=fleet, revision=spec.revision + 1, applied_at=now)):
            return
    raise PortError(f"someone else keeps changing fleet {name}; try again")
