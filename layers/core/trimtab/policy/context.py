"""What every stage of one decision may look at."""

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
        """We may watch and size, but change nothing."""
        return self.spec.frozen_at(self.now) or (self.group is not None and not self.group.tagged)

    def members(self, state: State) -> list[Replica]:
        """The replicas that count towards the target."""
        return [replica for replica in state.replicas if replica.is_member(self.fleet, self.now)]

    @property
    def overrides(self) -> Overrides:
        return self.spec.overrides.at(self.now)
