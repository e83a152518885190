"""The context of one decision, which every stage receives."""

from dataclasses import dataclass

from trimtab.model.config.fleet import Fleet
from trimtab.model.observation import Group, Observation
from trimtab.model.overrides import Overrides
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.reasons import Trail


@dataclass(frozen=True, slots=True)
class Turn:
    """The spec, the time and the observation for one decision, with the trail that collects its reasons."""

    spec: Spec
    fleet: Fleet
    now: float
    observation: Observation
    trail: Trail

    @property
    def group(self) -> Group | None:
        return self.observation.listing.group

    @property
    def read_only(self) -> bool:
        """Whether trimtab may only observe and size the fleet: it is in shadow mode or paused, or its group is not
        trimtab's to change."""
        group = self.group
        return self.spec.frozen_at(self.now) or (
            group is not None and (not group.tagged or bool(group.obstacle))
        )

    hands_off = read_only  # the name in the first release

    def members(self, state: State) -> list[Replica]:
        """The replicas that count towards the target."""
        return [replica for replica in state.replicas if replica.is_member(self.fleet, self.now)]

    @property
    def overrides(self) -> Overrides:
        return self.spec.overrides.at(self.now)
