"""Runs the real drain steps as the state machine would."""

from collections.abc import Callable

from trimtab.control.drain import Progress, Step, advance
from trimtab.model.decision import DrainOrder
from trimtab.ports import PortError, Ports

RETRY_S = 5


class SimDrainer:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.running: dict[DrainOrder, tuple[float, Progress]] = {}  # with the time of the next step
        self._started: set[DrainOrder] = set()

    def ensure(self, order: DrainOrder) -> bool:
        if order not in self._started:
            self._started.add(order)
            self.running[order] = (self._clock(), Progress(order))
        return order in self.running

    def run_due(self, ports: Ports) -> None:
        now = self._clock()
        for order in list(self.running):
            while order in self.running and self.running[order][0] <= now:
                self._step(ports, order, now)

    def _step(self, ports: Ports, order: DrainOrder, now: float) -> None:
        progress = self.running[order][1]
        try:
            progress = advance(ports, progress)
        except PortError:
            self.running[order] = (now + RETRY_S, progress)
            return
        if progress.step is Step.DONE:
            del self.running[order]
        else:
            self.running[order] = (now + progress.wait_s, progress)
