"""What runs, as the cloud knows it, so that the demo need not take trimtab's word."""

from typing import TYPE_CHECKING, NamedTuple

from trimtab.model.config.task_sizes import Size

if TYPE_CHECKING:
    from trimtab.local.aws import LocalAws


class Host(NamedTuple):
    """An instance, or a task, which has only the first two and a size."""

    id: str
    address: str
    instance_type: str = ""
    market: str = ""
    version: int = 0  # of the launch template that names its image
    size: Size | None = None
    place: str = ""  # "reservation" or "block", if it runs in one


def census(aws: "LocalAws") -> list[Host]:
    instances, versions = aws.instances(), aws.template_versions
    places = {i.id: each.kind for each in list(aws.reservations.booked.values()) for i in list(each.inside)}
    return [
        *(Host(task.id, task.place.address, size=task.size) for task in aws.ecs.running()),
        *(
            Host(
                i.id,
                i.private_ip,
                i.instance_type,
                i.lifecycle or "on-demand",
                versions.get(i.image_id, 0),
                place=places.get(i.id, ""),
            )
            for i in instances
        ),
    ]
