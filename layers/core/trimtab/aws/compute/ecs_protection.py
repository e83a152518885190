"""Scale-in protection of a service's tasks, which the tasks may also be using for themselves."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trimtab.aws.batches import batches
from trimtab.aws.clients import port_errors
from trimtab.aws.compute.ecs import Cluster, failures_text, short_name
from trimtab.ports import PortError

# Each tick renews it. If ticks stop, this is the longest that we can stall a deployment.
EXPIRY_MINUTES = 5
_CLOCK_SKEW_S = 60
# Protection that ends sooner than this may be gone by the time ECS chooses a task.
_LAPSING_S = 120
_TASKS_PER_CALL = 10


@dataclass(frozen=True, slots=True)
class Protection:
    cluster: Cluster
    clock: Callable[[], float]

    def hold(self, survivors: Collection[str], leavers: Collection[str], ours: Collection[str]) -> list[str]:
        """Protect every survivor and expose the leavers, or raise. Returns those whose protection is ours."""
        theirs = self.set_by_others(survivors, ours)
        held = [name for name in survivors if name not in theirs]
        # It may be ours, with the record lost. It may also be the task's, so it is extended but never claimed.
        lapsing = [name for name, until in theirs.items() if until < self.clock() + _LAPSING_S]
        try:
            self._update([*held, *lapsing], protected=True)
            self._update([name for name in leavers if name in ours], protected=False)
        except PortError:
            # A failed call is not recorded, so nothing would release these before they expire.
            with suppress(PortError):
                self._update([name for name in held if name not in ours], protected=False)
            raise
        return held

    def release(self, ours: Collection[str]) -> None:
        theirs = self.set_by_others(ours, ours)
        self._update([name for name in ours if name not in theirs], protected=False)

    def set_by_others(self, tasks: Collection[str], ours: Collection[str]) -> dict[str, float]:
        """With their expiries. One that outlasts anything we ask for was set by the task, even if it began as ours."""
        latest, theirs = self.clock() + EXPIRY_MINUTES * 60 + _CLOCK_SKEW_S, {}
        for batch in batches(tasks, _TASKS_PER_CALL):
            with port_errors("reading task protection"):
                answer = self.cluster.clients.ecs.get_task_protection(cluster=self.cluster.name, tasks=batch)
            if failures := answer.get("failures"):
                raise PortError(f"reading task protection failed: {failures_text(failures)}")
            for task in answer["protectedTasks"]:
                name, expiry = short_name(task["taskArn"]), task.get("expirationDate")
                until = expiry.timestamp() if expiry else latest
                if task.get("protectionEnabled") and (name not in ours or until > latest):
                    theirs[name] = until
        return theirs

    def _update(self, tasks: Collection[str], *, protected: bool) -> None:
        doing = "protecting the tasks that stay" if protected else "releasing task protection"
        expiry: dict[str, Any] = {"expiresInMinutes": EXPIRY_MINUTES} if protected else {}
        failures = []
        for batch in batches(tasks, _TASKS_PER_CALL):
            with port_errors(doing):
                answer = self.cluster.clients.ecs.update_task_protection(
                    cluster=self.cluster.name, tasks=batch, protectionEnabled=protected, **expiry
                )
            failures += answer.get("failures", [])
        if failures:
            raise PortError(f"{doing} failed: {failures_text(failures)}")
