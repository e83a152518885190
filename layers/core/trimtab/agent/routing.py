"""Calls to the router, kept off the supervisor's thread so that a slow AWS delays no check and no stop."""

import logging
import time
from collections.abc import Callable
from threading import Condition, Event, Thread

from trimtab.agent.router import Router
from trimtab.model.config.fleet import Fleet

log = logging.getLogger(__name__)

# Both in check intervals. A whole fleet shares the account's few load balancer calls a second.
REPEAT_LEAVE = 3
LONGEST_BACKOFF = 30


class Routing:
    """One thread makes every change, so a slow registration cannot land after a deregistration."""

    def __init__(self, find: Callable[[], Router | None], interval_s: float) -> None:
        self.routed_at = 0.0  # monotonic; when it was last found in routing and taken out
        self.drained = False  # by a tick, before the stop
        self._find, self._interval_s = find, interval_s
        self._router: Router | None = None
        self._searched = Event()
        self._changed = Condition()
        self._wanted: bool | None = None
        self._out = False
        self._announcer = Thread(target=self._announce, daemon=True)
        Thread(target=self._run, daemon=True).start()

    @property
    def fleet(self) -> Fleet | None:
        return self._router.fleet if self._router else None

    @property
    def in_a_fleet(self) -> bool:
        return self._router is not None

    def want(self, routed: bool) -> None:
        with self._changed:
            if routed is not self._wanted:
                self._wanted, self._out = routed, False
                self._changed.notify()

    def announce_stop(self) -> None:
        self._announcer.start()

    def left(self) -> bool:
        """Whether it is out of routing, and any notice has been sent."""
        alone = self._searched.is_set() and self._router is None
        return alone or (self._out and not self._announcer.is_alive())

    def _run(self) -> None:
        failures, complaint = 0, ""
        while not (self._searched.is_set() and self._router is None):
            wanted = self._wanted
            try:
                pause, failures, complaint = self._step(wanted), 0, ""
            except Exception as error:  # whatever it is, the server must outlive it
                if str(error) != complaint:
                    log.warning("routing must wait, and will be tried again: %s", error)
                failures, complaint = failures + 1, str(error)
                pause = min(2 ** (failures - 1), REPEAT_LEAVE if wanted is False else LONGEST_BACKOFF)
            with self._changed:
                if self._wanted is wanted:
                    self._changed.wait(None if pause is None else pause * self._interval_s)

    def _step(self, wanted: bool | None) -> int | None:
        """Returns the check intervals until the next step; None waits for a change."""
        if self._router is None:
            self._router = self._find()
            self._searched.set()
            return 0
        if wanted is None:
            return None
        if wanted:
            return None if self._router.join() else 1
        if self._router.leave():
            self.routed_at = time.monotonic()
        with self._changed:
            self._out = self._wanted is False
        return REPEAT_LEAVE  # a tick that saw it healthy may register it again

    def _announce(self) -> None:
        self._searched.wait()
        try:
            if self._router:
                self._router.announce_stop()
                self.drained = self._router.drained()
        except Exception as error:
            log.warning("%s", error)
