"""What a warm pool saves: the fleet is played once more, with one if it has none, or without the one that it has."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.units import format_duration
from trimtab.model.config.warm_pool import WarmPool
from trimtab.sim.backtest.results import Outcome, Results, WarmSaving

WITH, WITHOUT = "with a warm pool", "without a warm pool"
LARGEST_POOL = 1000
# A difference in cost below this share is as likely to come from chance as from the warm pool.
NEGLIGIBLE = 0.01
# Two runs keep the objective equally well if the worse is within this factor of the allowance, or of the better.
LIKE_FOR_LIKE = 1.1


def can_park(fleet: Fleet) -> bool:
    """Whether the fleet could have a warm pool. One with no `compute` is taken to run on EC2."""
    return (not fleet.compute or bool(fleet.compute.ec2)) and not all(offer.spot for offer in fleet.offers)


def compare(
    fleet: Fleet, played: Outcome, warm_boot_s: float, play: Callable[[str, Fleet], Outcome]
) -> WarmSaving:
    """`played` is the fleet as its file has it. A pool that is added has room for the fleet's peak, less its `min`."""
    if rules := fleet.warm_pool:
        cold, warm = play(WITHOUT, fleet.model_copy(update={"warm_pool": None})), replace(played, name=WITH)
    else:
        room = min(LARGEST_POOL, max(1, (played.peak_replicas or 0) - fleet.replicas.min))
        rules = WarmPool(max=room, boot_time=warm_boot_s)
        cold, warm = replace(played, name=WITHOUT), play(WITH, fleet.model_copy(update={"warm_pool": rules}))
    saving = 1 - warm.dollars / cold.dollars if cold.dollars else None
    to_target = not any(signal.objective for signal in fleet.signals)
    return WarmSaving(fleet.warm_pool is not None, rules.min, rules.max, saving, to_target, cold, warm)


def saving_in_words(results: Results) -> Iterator[str]:
    if not (found := results.warm_pool):
        return
    cold, warm, saving = found.without, found.with_pool, found.saving or 0.0
    subject, would = "The warm pool", ""
    if not found.in_file:
        subject, would = f"A warm pool of up to {found.max} (warm_pool.max)", "would "
    amount = f"{abs(saving):.0%} (${abs(cold.dollars - warm.dollars):,.2f})"
    verb, rest = ("save", amount) if saving > 0 else ("add", f"{amount} to the cost")
    if abs(saving) < NEGLIGIBLE:
        verb, rest = "change", f"the cost by under {NEGLIGIBLE:.0%}"
    cold_s, warm_s = (format_duration(float(results.assumptions[key])) for key in ("boot_s", "warm_boot_s"))
    yield (
        f"{subject} {would}{verb}{'' if would else 's'} {rest} on this traffic, with its disks paid for, if boots take "
        f"{cold_s} cold and {warm_s} warm. {warm.late:.2%} of requests are {results.missed} with it, and "
        f"{cold.late:.2%} without."
    )
    better, worse = sorted((warm.late or 0.0, cold.late or 0.0))
    if results.allowance and worse > LIKE_FOR_LIKE * max(results.allowance, better):
        which = "With" if worse == warm.late else "Without"
        yield f"{which} it the fleet is further from its objective, so the two costs are not like for like."
    if found.to_target:
        yield (
            "A target keeps the same headroom however quick a boot is, so a warm pool mainly shortens queues. To turn "
            "that into a saving, raise the target or use an objective."
        )
