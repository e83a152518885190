"""What trimtab leaves alone because it is not this stack's, in the words that `status` and `doctor` share."""

from collections.abc import Sequence

from trimtab.policy.reasons import some


def foreign_machines(ids: Sequence[str]) -> str:
    return f"{some(ids)}: tagged for this fleet, but left alone as part of another stack or VPC"


def obstructed_group(obstacle: str) -> str:
    return f"{obstacle}, so nothing is changed"
