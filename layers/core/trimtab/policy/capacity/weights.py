"""Give each offer the capacity that an objective has learned for it, relative to the fleet's other offers."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer, pool_of, version_of
from trimtab.model.learned import Profile
from trimtab.model.state import State


def nearest_profile(profiles: Mapping[str, Profile], key: str) -> Profile | None:
    """The offer's own profile. Until it has one, that of a pool that launches the same, or of its latest version."""
    twins = (profiles[other] for other in profiles if version_of(other) == version_of(key))
    same_pool = (profiles[other] for other in reversed(list(profiles)) if pool_of(other) == pool_of(key))
    return profiles.get(key) or next(chain(twins, same_pool), None)


def untried_weight(profiles: Mapping[str, Profile]) -> float:
    """Weights are relative, and can all drift away from 1. A pool that has never run stays within their range."""
    weights = [profile.weight for profile in profiles.values()] or [1.0]
    return min(max(weights), max(1.0, min(weights)))


def with_learned_capacities(fleet: Fleet, state: State) -> State:
    learned = state.sizing.learned.get(fleet.signals[0].source.key) if fleet.learns_capacity else None
    if learned is None or all(profile.weight == 1 for profile in learned.profiles.values()):
        return state

    def weighed(offers: tuple[Offer, ...]) -> tuple[Offer, ...]:
        found = ((offer, nearest_profile(learned.profiles, offer.key)) for offer in offers)
        return tuple(
            replace(offer, capacity=profile.weight if profile else untried_weight(learned.profiles))
            for offer, profile in found
        )

    old = state.rollout
    rollout = replace(
        old, current=weighed(old.current), previous=weighed(old.previous), older=weighed(old.older)
    )
    return replace(state, rollout=rollout)
