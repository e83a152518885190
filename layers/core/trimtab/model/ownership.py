"""Which CloudFormation or Terraform resources own a fleet."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Owner:
    id: str
    title: str  # for messages, such as "resource Fleet of stack chat"
    # Owners of one group may share a fleet, as the old and the new resource do while one is being renamed.
    group: str
    mark: str = ""  # stands for the last request of this owner that succeeded


@dataclass(frozen=True, slots=True)
class Ownership:
    owners: tuple[Owner, ...]
    # What was there before the first owner, and so must still be there after that owner's creation is rolled back.
    adopted: bool = False  # the fleet
    inherited: bool = False  # its group, or some of its machines

    def find(self, owner_id: str) -> Owner | None:
        return next((owner for owner in self.owners if owner.id == owner_id), None)

    def __str__(self) -> str:
        return " and ".join(owner.title for owner in self.owners)
