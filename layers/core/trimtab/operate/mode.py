"""Moving a stored fleet between shadow and active mode."""

from dataclasses import replace
from typing import Literal

from trimtab.model.spec import Spec
from trimtab.operate.specs import edit_spec
from trimtab.ports import Store


def set_mode(store: Store, name: str, mode: Literal["active", "shadow"], now: float) -> None:
    """Store a new revision of the spec in which only the mode differs, unless the fleet is already in that mode."""

    def changed(spec: Spec) -> Spec:
        fleet = spec.fleet
        return spec if fleet.mode == mode else replace(spec, fleet=fleet.model_copy(update={"mode": mode}))

    edit_spec(store, name, now, changed)
