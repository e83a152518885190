"""What every stage of one decision may look at."""

from trimtab.model.config.fleet import Fleet
from trimtab.model.frozen import frozen
from trimtab.model.observation import Group, Observation
from trimtab.model.overrides import Overrides
from trimtab.model.spec import Spec
from trimtab.policy.reasons import Trail


@frozen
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
    def hands_off(self) -> bool:
        """We may watch and size, but change nothing."""
        return self.spec.frozen_at(self.now) or (self.group is not None and not self.group.tagged)

    @property
    def overrides(self) -> Overrides:
        return self.spec.overrides.at(self.now)
