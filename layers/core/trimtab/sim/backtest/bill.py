"""What one run of a backtest pays: for running replicas, stopped disks, and reserved places."""

from collections import Counter
from collections.abc import Sequence

from trimtab.model.config.offer import pool_of
from trimtab.sim.backtest.environment import Conditions
from trimtab.sim.backtest.pools import Layout
from trimtab.sim.fakes.cloud import Server

# EC2 bills this much for a start, however soon the instance stops again.
SHORTEST_START_S = 60


class Bill:
    """Amounts are in seconds and dollar-seconds. A replica in a reservation counts at its pool's price."""

    def __init__(self, conditions: Conditions, layout: Layout | None = None) -> None:
        self._single, self._layout = conditions.single, layout
        pools = layout.pools.values() if layout else conditions.reserved
        self._reserved = [(pool, pool.places) for pool in pools if pool.places]
        self.replica_s = self.stopped_s = 0.0
        self.pool_s = dict.fromkeys(layout.pools if layout else (), 0.0)
        self.running = self.disks = self.unused = 0.0

    @property
    def dollars(self) -> float:
        return (self.running + self.disks + self.unused) / 3600

    def add_running(self, servers: Sequence[Server], seconds: float) -> None:
        if not self._layout:
            self.add_replicas(len(servers), seconds)
            return
        counts = Counter([pool_of(server.machine.offer) for server in servers])
        self.replica_s += seconds * len(servers)
        self.running += seconds * sum([server.price for server in servers])
        for pool, count in counts.items():
            self.pool_s[pool] += seconds * count
        self.unused += seconds * sum([(places - counts[p.pool]) * p.price for p, places in self._reserved])

    def add_replicas(self, count: float, seconds: float) -> None:
        """For a policy that knows no pools. It pays for the same reservations, and is credited with their capacity."""
        self.replica_s += seconds * count
        for pool, places in self._reserved:
            room = places * pool.power / self._single.power
            filled, price = min(1.0, count / room), places * pool.price
            self.running += seconds * price * filled
            self.unused += seconds * price * (1 - filled)
            count = max(0.0, count - room)
        self.running += seconds * count * self._single.price

    def add_stopped(self, prices: Sequence[float], seconds: float) -> None:
        """`prices` are those of each stopped instance's disks. They apply from the moment that it begins to stop."""
        self.stopped_s += seconds * len(prices)
        self.disks += seconds * sum(prices)

    def round_up(self, ended: Sequence[Server]) -> None:
        """Charge for the rest of the first minute of each server that came from the warm pool, and ended within it."""
        for server in ended:
            short_s = SHORTEST_START_S - (server.stopped_at - server.launched_at)
            if server.earlier and short_s > 0 and not server.machine.reservation:
                self.replica_s += short_s
                self.running += short_s * server.price
                if self._layout:
                    self.pool_s[pool_of(server.machine.offer)] += short_s
