"""Each function takes one guard out of the control loop, through the MonkeyPatch that it is given."""

from dataclasses import replace
from itertools import count

from trimtab.control import act, drain
from trimtab.model import shortfall
from trimtab.policy.capacity import catalog
from trimtab.policy.capacity.gate import Gate
from trimtab.policy.lifecycle import notices, reconcile, refusals, routing
from trimtab.policy.lifecycle import stage as lifecycle
from trimtab.policy.sizing import need as demand
from trimtab.policy.sizing import stage as sizing
from trimtab.policy.sizing.objective import learning
from trimtab.sim.fakes.cloud import SimCompute


def forget_tokens(patch):
    launch, tokens = act._launch, count()
    patch.setattr(act, "_launch", lambda p, s, each: launch(p, s, replace(each, token=str(next(tokens)))))


def never_adopt(patch):
    patch.setattr(reconcile, "_adopt", lambda turn, state, machines: state)


def launch_while_listings_lag(patch):
    start_over = lifecycle._start_over
    patch.setattr(lifecycle, "_start_over", lambda *given: replace(start_over(*given), launch_after=0))


def ignore_max(patch):
    bound = sizing.bound

    def unbounded(fleet, *rest):
        replicas = fleet.replicas.model_copy(update={"max": 500})
        return bound(fleet.model_copy(update={"replicas": replicas}), *rest)

    patch.setattr(sizing, "bound", unbounded)


def ignore_what_drains_cost(patch):
    cost = catalog.Catalog.cost
    patch.setattr(
        catalog.Catalog, "cost", lambda self, replicas: cost(self, [r for r in replicas if not r.drain])
    )


def list_untagged_machines(patch):
    listing = SimCompute.listing

    def everyone(self):
        strangers = [server.machine for server in self.cloud.servers.values() if server.fleet is None]
        return replace(listing(self), machines=(*listing(self).machines, *strangers))

    patch.setattr(SimCompute, "listing", everyone)


def take_silence_for_idleness(patch):
    in_flight = drain._Run._in_flight
    patch.setattr(drain._Run, "_in_flight", lambda self: (in_flight(self)[0] or 0, True))


def take_silence_for_zero(patch):
    def need(*given):
        found = demand.need_from_replicas(*given)
        return demand.Need(1, 1) if found.failed else found

    patch.setattr(sizing, "need_from_replicas", need)


def pause_pools_for_ever(patch):
    failure = refusals.with_failure
    patch.setattr(
        refusals,
        "with_failure",
        lambda *given: tuple(replace(s, until=s.until + 10**6) for s in failure(*given)),
    )


def never_shrink(patch):
    patch.setattr(sizing, "_wait_out_windows", lambda fleet, view, past, count, held, trail: max(count, held))


def fill_replicas_to_their_throughput(patch):
    patch.setattr(learning, "with_outcome", lambda old, *outcome: replace(old, usable=1.0))


def claim_another_stacks_machines(patch):
    listing = SimCompute.listing

    def both(self):
        theirs = [server.machine for server in self.cloud.servers.values() if server.foreign]
        return replace(listing(self), machines=(*listing(self).machines, *theirs))

    patch.setattr(SimCompute, "listing", both)


def believe_the_serving_phase(patch):
    patch.setattr(routing, "_receives", lambda turn, state, replica, _: replica.phase == "serving")


def open_the_gate(patch):
    patch.setattr(Gate, "lets_out", lambda gate, replica: True)


def ignore_queues(patch):
    patch.setattr(sizing, "queue_stands", lambda fleet, view: False)


def keep_shortfalls_quiet(patch):
    patch.setattr(shortfall, "STUCK_AFTER_S", 10**6)


def forget_failed_starts(patch):
    patch.setattr(reconcile, "with_start_failure", lambda setbacks, *_: setbacks)


def replace_whatever_is_advised(patch):
    note = notices._note_advice
    patch.setattr(
        notices, "_note_advice", lambda turn, state, replica: note(turn, replace(state, setbacks=()), replica)
    )
