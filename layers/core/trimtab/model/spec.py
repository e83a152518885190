"""A fleet as it is stored: its file, together with what `apply` looked up in AWS."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trimtab.model.config.fleet import Fleet
from trimtab.model.overrides import Overrides
from trimtab.model.ownership import Ownership


@dataclass(frozen=True, slots=True)
class Spec:
    fleet: Fleet  # with its launch template's ID and version pinned
    revision: int = 1
    applied_at: float = 0.0
    zones: Mapping[str, str] = field(default_factory=dict)  # subnet -> availability zone
    retiring: bool = False  # drain every replica, then forget the fleet
    # the fleet before its launch settings last changed, for undoing a rollout
    before_rollout: Fleet | None = None
    overrides: Overrides = field(default_factory=Overrides)
    # By pool: the instance type, which its file may leave to the launch template.
    instance_types: Mapping[str, str] = field(default_factory=dict)
    ownership: Ownership | None = None  # None if only the command line has applied it
    author: str = ""  # who stored this revision, if that is known

    def frozen_at(self, now: float) -> bool:
        """Whether the user has forbidden all changes, through shadow mode or a full pause."""
        pause = self.overrides.at(now).pause
        return self.fleet.mode == "shadow" or (pause is not None and pause.scope == "all")
