"""Turn readings into a target: each signal's need, then windows, rate limits, scale to zero, buffer and bounds."""

from dataclasses import dataclass, replace
from fractions import Fraction

from trimtab.model.config.fleet import MOST_REPLICAS, Fleet
from trimtab.model.config.units import format_duration
from trimtab.model.learned import Learned
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD
from trimtab.model.replica import OUTDATED
from trimtab.model.state import Arrivals, History, Sizing, State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.exact import exact
from trimtab.policy.capacity.unit import rescaled
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code, Trail
from trimtab.policy.sizing.averages import need_from_average, with_serving
from trimtab.policy.sizing.backlog import need_from_queue
from trimtab.policy.sizing.bounds import bound, without_buffer
from trimtab.policy.sizing.inputs import View, view_of
from trimtab.policy.sizing.need import Need, need_from_replicas, need_from_total, queue_stands
from trimtab.policy.sizing.objective.need import need_from_objective
from trimtab.policy.sizing.rate_limits import limit_rate, with_change
from trimtab.policy.sizing.throughput import request_rate
from trimtab.policy.sizing.windows import remember, stabilise, with_high
from trimtab.policy.sizing.zero import count_of_503s, is_idle, last_active, scale_to_zero

# Replicas that do not answer give no measure of the load. Until they do, each boot grows the fleet by this factor.
SWAMPED_GROWTH = 2


@dataclass(frozen=True, slots=True)
class Sized:
    """The result of sizing. `wanted` is what the signals ask for, and `target` is the capacity to run."""

    wanted: int
    target: int
    memory: Sizing
    need: int = 0  # the target before the buffer and the upper bounds
    least: int = 0  # `least` and `most` are numbers of replicas, whatever the unit of capacity is
    most: int = MOST_REPLICAS
    rising: bool = False  # only a window or a rate limit is holding the target down

    @property
    def buffer(self) -> int:
        """The part of the target that is spare."""
        return min(self.memory.buffer, max(0, self.target - self.need))


def size_fleet(turn: Turn, state: State, catalog: Catalog) -> Sized:
    if turn.spec.retiring:
        turn.trail.note("bounds", "retiring", "the fleet is being deleted")
        least = turn.group.min if turn.group else 0
        return Sized(wanted=0, target=least, memory=state.sizing)  # in case it is called off
    memory = rescaled(state.sizing, _new_units_per_old(turn, state, catalog))
    if not turn.group and any(reason.code == Code.ADOPTED for reason in turn.trail.reasons):
        members = turn.members(state)
        memory = _hold_adopted(turn, memory, catalog.capacity(members))
    if state.revision != turn.spec.revision:
        state, memory = _without_drains(turn, state, memory, catalog)
    return size(turn.fleet, memory, view_of(turn, state, memory, catalog), turn.trail)


def _new_units_per_old(turn: Turn, state: State, catalog: Catalog) -> Fraction:
    """The factor by which an edit, a rollout or a learned weight has changed the counts of capacity.

    If replicas are all one size both before and after, the counts are numbers of replicas and stay as they are.
    """
    memory, scale, plain_unit = state.sizing, catalog.scale, turn.fleet.signals[0].per_replica
    if not (memory.mixed or scale.mixed):
        return Fraction(1)
    if memory.relative != turn.fleet.learns_capacity and memory.target:
        # Learned weights and stated capacities have no common measure, so the target becomes what the fleet has.
        carrying = catalog.capacity(replica for replica in state.replicas if replica.carries)
        return Fraction(catalog.capacity(turn.members(state)) or carrying or scale.spare, memory.target)
    return exact(memory.unit or plain_unit) / exact(scale.unit or plain_unit)


def _hold_adopted(turn: Turn, memory: Sizing, members: int) -> Sizing:
    """Raise the target to include newly adopted replicas, and keep it there for a full down window.

    The sizing history says nothing about the load that those replicas carry.
    """
    if memory.target is None or memory.history is None or members <= memory.target:
        return memory
    highs = with_high(memory.history.highs, turn.now, without_buffer(members, memory.buffer))
    return replace(memory, target=members, history=replace(memory.history, highs=highs))


def _without_drains(turn: Turn, state: State, memory: Sizing, catalog: Catalog) -> tuple[State, Sizing]:
    """The fleet as it would be if the drains that an edit may have regretted had never begun.

    Sizing from there lets a corrected `max`, pin or target take effect at once, whatever the rate limits allow.
    """
    ids = {r.id for r in state.replicas if r.may_be_called_back and r.cause != OUTDATED}
    if not ids or memory.target is None or turn.overrides.pause:
        return state, memory
    state = state.with_replicas(
        lambda r: replace(r, phase=Phase.SERVING, drain=None, unused_since=None) if r.id in ids else r
    )
    return state, replace(
        memory, target=max(memory.target, catalog.capacity(turn.members(state))), changes=()
    )


def size(fleet: Fleet, memory: Sizing, view: View, trail: Trail) -> Sized:
    # Every stage works without the buffer, which is added once, at the end.
    buffer = fleet.replicas.buffer * view.scale.spare
    held = without_buffer(view.current, buffer if memory.target is None else memory.buffer)
    served = with_serving(fleet, memory.served, view)
    needs, arrivals, learned = _needs(fleet, replace(memory, served=served), view, held, trail)
    for_queue, saturation = need_from_queue(fleet, view, needs, memory.saturation, held, trail)
    wanted = _most_wanted(needs, for_queue, view, trail)
    queueing = queue_stands(fleet, view)
    failed = view.mostly_unhealthy or view.router_unread or any(need.failed for need in needs)
    blind = _is_blind(fleet, view, needs, trail)
    active_at = last_active(fleet, memory, view, needs)

    count, ceiling = _cap_silence([*needs, for_queue], wanted, memory.silence_ceiling, trail)
    outside = [need for need, signal in zip(needs, fleet.signals, strict=True) if not signal.scrape]
    if swamped := view.swamped and all(need.failed for need in outside):
        wanted = count = max(count, SWAMPED_GROWTH * held)
        text = f"most replicas have stopped answering, as under overload, which wants {view.scale.say(count)}"
        trail.note("demand", "swamped", text, wanted=count)
    if view.mostly_unhealthy and count < held:
        text = "most replicas fail their health check or do not carry requests, so nothing shrinks"
        trail.note("demand", "ailing", text)
    elif queueing and count < held:
        trail.note("demand", "queueing", "requests are queueing, so nothing shrinks")
    count = max(count, held) if failed or queueing else count
    asked = count
    unseen = view.mostly_unhealthy or (failed and view.recovering > 0)
    history = remember(fleet, memory.history, view.now, count, held, not failed, unseen)
    if view.current and not swamped:  # a swamped fleet, like one at zero, does not wait for the up window
        count = _wait_out_windows(fleet, view, history, count, held, trail)
    # The windows may still hold lower counts, from a shrink that a rate limit has spread over several ticks.
    stable = max(count, held) if failed or queueing else count
    count = _limit_rate(fleet, memory, view, stable, held, trail)
    if count <= view.scale.smallest and is_idle(fleet, active_at, view.now) and not view.about_to_serve:
        wanted = asked = stable = count = scale_to_zero(fleet, view, trail)
    elif not view.current:
        trail.note("stabilise", "from_zero", f"starting {view.scale.say(count)} from zero", after=count)
    target, least = bound(fleet, view, count, trail)

    if stable > count and bound(fleet, view, stable, Trail())[0] == target:
        # The buffer has taken the target to its limit, so the rate limit will never let it rise.
        count = stable
    change = 0 if memory.target is None and not view.current else target - _last_target(memory, view)
    changes = with_change(fleet, memory.changes, view.now, change)
    blind_since = (view.now if memory.blind_since is None else memory.blind_since) if blind else None
    memory = Sizing(
        target=target,
        wanted=wanted,
        history=history,
        changes=changes,
        silence_ceiling=ceiling,
        blind_since=blind_since,
        active_at=active_at,
        arrivals=arrivals,
        refusals=count_of_503s(fleet, view),
        buffer=buffer,
        unit=view.scale.unit,
        mixed=view.scale.mixed,
        relative=fleet.learns_capacity,
        learned=learned,
        saturation=saturation,
        served=served,
    )
    return Sized(
        wanted=wanted,
        target=target,
        memory=memory,
        need=max(count, least * view.scale.smallest),
        least=least,
        most=least if view.overrides.pin and view.scale.mixed else fleet.replicas.max,
        rising=count <= target < asked,
    )


def _needs(
    fleet: Fleet, memory: Sizing, view: View, held: int, trail: Trail
) -> tuple[list[Need], dict[str, Arrivals], dict[str, Learned]]:
    """Each signal's need, and the request counts and learned state to store for the next tick."""
    needs, arrivals = [], {}
    learned: dict[str, Learned] = {}
    for signal in fleet.signals:
        key = signal.source.key
        if signal.objective:
            need, updated = need_from_objective(
                fleet, signal, signal.objective, view, held, memory.learned.get(key), trail
            )
            learned |= {key: updated} if updated else {}
        elif signal.kind != "total":
            need = need_from_average(fleet, signal, view, memory, held, trail)
        elif not signal.scrape:
            need = need_from_total(fleet, signal, view.scale, view.totals.get(key, UNREAD), held, trail)
        elif signal.target_rate:
            rate, arrivals[key] = request_rate(
                signal, memory.arrivals.get(key, ()), view.flows.get(key), view.now
            )
            need = need_from_total(fleet, signal, view.scale, rate, held, trail, view.unmeasured)
        else:
            need = need_from_replicas(fleet, signal, view, held, trail)
        needs.append(need)
    return needs, arrivals, learned


def _most_wanted(needs: list[Need], for_queue: Need, view: View, trail: Trail) -> int:
    wanted = max(need.wanted for need in needs)
    if for_queue.wanted > wanted and all(reason.code != "backlog" for reason in trail.reasons):
        text = f"keeping {view.scale.say(for_queue.wanted)}, as fewer would be as full as when requests last queued"
        trail.note("demand", "was_full", text, wanted=for_queue.wanted)
    return max(wanted, for_queue.wanted)


def _last_target(memory: Sizing, view: View) -> int:
    return view.current if memory.target is None else memory.target


def _cap_silence(needs: list[Need], wanted: int, ceiling: int | None, trail: Trail) -> tuple[int, int | None]:
    """Limit growth that rests on guesses about silent replicas to one step. Returns the count and its ceiling.

    Without the ceiling, each tick would guess again from the larger fleet, and the fleet would grow for ever.
    """
    if not any(need.silent for need in needs):
        return wanted, None
    evidenced = max(need.evidenced for need in needs)
    if wanted <= evidenced:
        return wanted, ceiling
    ceiling = wanted if ceiling is None else ceiling
    count = max(evidenced, min(wanted, ceiling))
    text = f"guesses about silent replicas count for up to {ceiling} until readings return"
    trail.note("demand", "silence_step", text, ceiling=ceiling)
    return count, ceiling


def _is_blind(fleet: Fleet, view: View, needs: list[Need], trail: Trail) -> bool:
    """Whether any signal could not be read.

    With no replica serving, no readings are expected, so the fleet is not blind. The exception is a fleet at zero that
    relies on a signal to wake it.
    """
    failed = [signal for signal, need in zip(fleet.signals, needs, strict=True) if need.failed]
    if not view.serving:
        woken_by_signal = not view.current and not fleet.zero.wake_on
        failed = [signal for signal in failed if woken_by_signal and signal.can_wake]
        if view.current:
            trail.note("demand", "none_serving", "no replica is serving yet")
    if failed:
        trail.note(
            "demand", "blind", f"blind on {', '.join(signal.key for signal in failed)}, so nothing shrinks"
        )
    return bool(failed)


def _wait_out_windows(fleet: Fleet, view: View, history: History, count: int, held: int, trail: Trail) -> int:
    stable = stabilise(history, held, fleet.scale_up.window, fleet.scale_down.window)
    if stable > count:
        text = f"the {format_duration(fleet.scale_down.window)} down window holds {view.scale.say(stable)}"
        trail.note("stabilise", Code.DOWN_WINDOW, text, before=count, after=stable)
    elif stable < count and count > held:
        text = f"the {format_duration(fleet.scale_up.window)} up window holds {view.scale.say(stable)}"
        trail.note("stabilise", "up_window", text, before=count, after=stable)
    return stable


def _limit_rate(fleet: Fleet, memory: Sizing, view: View, count: int, held: int, trail: Trail) -> int:
    if count == held:
        return count
    # Measure the step from trimtab's own last target. Undoing someone else's change does not count against the limit.
    own_target = held if memory.target is None else without_buffer(memory.target, memory.buffer)
    if count > held:
        limited = limit_rate(
            fleet.scale_up,
            memory.changes,
            view.now,
            min(count, max(held, own_target)),
            count,
            view.scale.largest,
        )
    else:
        limited = limit_rate(
            fleet.scale_down,
            memory.changes,
            view.now,
            max(count, min(held, own_target)),
            count,
            view.scale.largest,
        )
    if limited != count:
        trail.note(
            "stabilise",
            "rate_limit",
            f"the rate limit allows {view.scale.say(limited)}",
            before=count,
            after=limited,
        )
    return limited
