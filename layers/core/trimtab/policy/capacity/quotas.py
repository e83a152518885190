"""Which offers draw on the same vCPU quota. EC2 has one for each family of types and each market, in a region."""

import re

from trimtab.model.config.compute import Ec2
from trimtab.model.config.offer import Offer
from trimtab.policy.context import Turn

# By the letters that begin a type's name. All other types share the standard quota.
_FAMILIES = {"g": "g", "gr": "g", "vt": "g"} | {
    name: name for name in ("p", "inf", "trn", "dl", "f", "x", "u", "hpc")
}


def share_a_quota(turn: Turn, one: Offer, other: Offer) -> bool:
    """A reservation was counted against the quota when it was made, so launches into it are not."""
    if one.reserved or other.reserved or one.spot != other.spot:
        return False
    family = _family(turn, one)
    return (
        one.pool == other.pool if None in (family, _family(turn, other)) else family == _family(turn, other)
    )


def _family(turn: Turn, offer: Offer) -> str | None:
    if not isinstance(offer.settings, Ec2):
        return None
    letters = re.match("[a-z]+", offer.settings.instance_type or turn.spec.instance_types.get(offer.pool, ""))
    return _FAMILIES.get(letters[0], "standard") if letters else None
