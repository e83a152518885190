"""What the demo can show of warm pools and reservations."""

from typing import TYPE_CHECKING

from trimtab.local.load import NOBODY, Crowd
from trimtab.local.script import Scenario, Stage
from trimtab.local.server import Model
from trimtab.model.lifecycle import LONGEST_TICK_S
from trimtab.model.reservation import BLOCK_RECLAIMED_S

if TYPE_CHECKING:
    from trimtab.local.cloud import LocalCloud

_EVERY_FLEET = """\
name: chat
endpoint: {port: $port, health_path: /health}
signals: [{scrape: vllm, target: 6}]
replicas: {min: 1, max: 8}
scale_down: {window: 20s}
interval: 10s
traffic: {target_group: "$target_group"}
drain: {timeout: 2m, settle: 5s, poll: 10s}
compute:
  ec2: {launch_template: $launch_template, subnets: $subnets}
"""

WARM_FLEET = _EVERY_FLEET + "boot_time: 90s\nwarm_pool: {max: 4}\n"

RESERVED_FLEET = (
    _EVERY_FLEET
    + """\
boot_time: 20s
pools:
  paid: {instance_type: p5.4xlarge, price: 6.88, reservations: $reservations}
  overflow: {instance_type: p5.4xlarge, price: 6.88}
"""
)

# At a target of 6 each, they need 3 replicas.
_RUSH = Crowd(16, stream_s=40)

WARM = (
    Stage("The first replica boots", NOBODY, lambda sight: sight.steady_at(1)),
    Stage(
        "A rush of 16 users: two more instances are launched cold", _RUSH, lambda sight: sight.steady_at(3)
    ),
    Stage(
        "They leave: two instances drain and are stopped, and can be started after two minutes",
        NOBODY,
        lambda sight: sight.steady_at(1) and sight.stopped == 2,
        then_s=LONGEST_TICK_S,
        need=1,
    ),
    Stage(
        "The same rush again: the stopped instances are started",
        _RUSH,
        lambda sight: sight.steady_at(3) and not sight.stopped,
        need=1,
    ),
    Stage(
        "The users leave, and two instances go back to the warm pool",
        NOBODY,
        lambda sight: sight.steady_at(1) and sight.stopped == 2 and not sight.in_flight,
        need=1,
    ),
)

BLOCK_MINUTES_LEFT = 10


def _with_reservations(cloud: "LocalCloud") -> None:
    from trimtab.local.shims.reservations import BLOCK  # `trimtab demo --help` must not need moto

    reservations, tomorrow = cloud.aws.reservations, cloud.clock.now() + 86400
    reservations.add(2, instance_type="p5.4xlarge")
    reservations.add(1, instance_type="p5.4xlarge", zone="us-east-1b", market=BLOCK, ends_at=tomorrow)


def _skip_to_the_blocks_end(cloud: "LocalCloud") -> None:
    """The clock cannot jump, so the end is brought forward."""
    for booking in cloud.aws.reservations.booked.values():
        if booking.market:
            booking.ends_at = cloud.clock.now() + BLOCK_RECLAIMED_S + 60 * BLOCK_MINUTES_LEFT


_OVERFLOW = Crowd(22, stream_s=40)

RESERVED = (
    Stage(
        "The first replica boots, in a place that is already paid for",
        NOBODY,
        lambda sight: sight.steady_at(1),
    ),
    Stage(
        "22 users need 4 replicas: 2 fill the reservation, 1 fills a Capacity Block, and 1 overflows to on-demand",
        _OVERFLOW,
        lambda sight: sight.made_of({"reservation": 2, "block": 1, "on-demand": 1}),
        need=1,
    ),
    Stage(
        f"Skipping ahead: in {BLOCK_MINUTES_LEFT} minutes EC2 will terminate what is in the block",
        _OVERFLOW,
        lambda sight: sight.made_of({"reservation": 2, "on-demand": 2}),
        begin=_skip_to_the_blocks_end,
        need=4,
    ),
    Stage(
        "The users leave, and the replica that stays is a reserved one",
        NOBODY,
        lambda sight: sight.made_of({"reservation": 1}) and not sight.in_flight,
        need=1,
    ),
)

CAPACITY_SCENARIOS = {
    "warm": Scenario(
        "A warm pool, whose stopped instances start sooner than new ones boot",
        WARM_FLEET,
        WARM,
        Model(boot_s=90, warm_boot_s=20),
    ),
    "reserved": Scenario(
        "A reservation and a Capacity Block, which are filled before on-demand",
        RESERVED_FLEET,
        RESERVED,
        Model(boot_s=15),
        _with_reservations,
        kind=lambda host: host.place or "on-demand",
    ),
}
