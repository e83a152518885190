"""What happens to instances that are stopped and started."""

from trimtab.model.machine import Refusal
from trimtab.ports import LaunchRefusedError
from trimtab.sim.drill.loop import Loop
from trimtab.sim.drill.troubles import WarmStarts


class WarmEvents(Loop):
    def refuse_starts(self, refusal: Refusal | None) -> None:
        self.world.cloud.start_refusal = (
            LaunchRefusedError(refusal, "Injected", "by the drill") if refusal else None
        )

    def spoil_warm_starts(self, starts: WarmStarts | None) -> None:
        self.troubles.advance()
        self.troubles.warm_starts = starts

    def refuse_parks(self, refused: bool) -> None:
        self.world.cloud.refuses_to_park = refused

    def slow_stopping(self, seconds: float) -> None:
        self.world.cloud.stopping_s = seconds

    def stop_by_hand(self, which: int) -> None:
        """Someone else stops a replica's instance."""
        if alive := self.world.cloud.alive(self.fleet.name):
            server = alive[which % len(alive)]
            self.troubles.ended.add(server.id)
            self.troubles.stopped_by_hand.add(server.id)
            self.world.cloud.switch_off(server)

    def start_by_hand(self, which: int) -> None:
        """Someone else starts a stopped instance. Its tags stay as they are."""
        cloud = self.world.cloud
        if stopped := list(filter(cloud.has_stopped, cloud.stopped(self.fleet.name))):
            self.workload.advance()
            server = cloud.switch_on(stopped[which % len(stopped)])
            was_theirs = server.id in self.troubles.stopped_by_hand
            self._begin_again(server)
            if was_theirs:  # its start may fall back before any tick has recorded it
                self.troubles.stopped_by_hand.add(server.id)
            self.auditor.started_by_hand(server)

    def terminate_by_hand(self, which: int) -> None:
        """Someone else terminates a stopped instance."""
        if stopped := self.world.cloud.stopped(self.fleet.name):
            self.world.cloud.terminate(stopped[which % len(stopped)])

    def _end_warm_faults(self) -> None:
        self.refuse_starts(None)
        self.spoil_warm_starts(None)
        self.refuse_parks(False)
