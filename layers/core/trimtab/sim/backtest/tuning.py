"""Gives a peer hindsight: the settings with which it would have been cheapest, within the objective."""

import math
from collections.abc import Callable
from dataclasses import replace

from trimtab.sim.backtest.peers import Settings
from trimtab.sim.backtest.results import Outcome

DOWN_WINDOWS_S = (300.0, 1200.0, 3600.0)
# Targets are searched until the best that passes is within this ratio of one that fails.
PRECISION = 1.02
FIRST_STRIDE = 1.08
LOWEST_SHARE, HIGHEST_SHARE = 0.02, 1.5  # of a replica's slots
# Near its limit, an engine that slows as it fills has several times its usual requests in flight.
CROWDED = 3

Run = Callable[[Settings], Outcome]


def candidates(stock: Settings) -> list[Settings]:
    others = [
        Settings(stock.target, down_s, reads) for reads in ("rate", "gauge") for down_s in DOWN_WINDOWS_S
    ]
    return list(dict.fromkeys([stock, *others]))


def tune(
    run: Run, stock: Settings, slots: float, max_late: float, report: Callable[[float], None], slows: bool
) -> Outcome:
    """If no setting keeps the objective, the run that came closest. `slows` is for an engine that slows as it fills."""
    slots *= CROWDED if slows else 1
    runs: list[tuple[Settings, Outcome]] = []

    def rank(each: tuple[Settings, Outcome]) -> tuple[float, tuple[float, float]]:
        # Replica-hours decide between runs that cost the same, as all that fit in the reservations do.
        return max(max_late, each[1].late or 0.0), (round(each[1].dollars, 4), each[1].replica_hours)

    def passes(settings: Settings) -> bool | None:
        """None if it fails and is dearer than one that passes, since a lower target would be dearer still."""
        runs.append((settings, run(settings)))
        (late, cost), (best_late, best_cost) = rank(runs[-1]), min(map(rank, runs))
        # On such an engine the gauge soars under overload, so a target that is too high is dear as well as late.
        if slows and settings.reads == "gauge":
            return late <= max_late
        return None if late > max_late >= best_late and cost >= best_cost else late <= max_late

    options = candidates(stock)
    for number, settings in enumerate(options):
        report(number / len(options))
        start = min(runs, key=rank)[0].target if runs else stock.target
        _search(passes, settings._replace(target=start), slots)
    best = min(runs, key=rank)[1]
    return (
        replace(best, setting=f"{best.setting}; misses the objective")
        if (best.late or 0) > max_late
        else best
    )


def _search(passes: Callable[[Settings], bool | None], settings: Settings, slots: float) -> None:
    """Stride away from the first target until the verdict changes, then bisect."""
    good, bad, stride = 0.0, math.inf, FIRST_STRIDE
    lowest, highest = LOWEST_SHARE * slots, HIGHEST_SHARE * slots
    while (verdict := passes(settings)) is not None:
        good, bad = (settings.target, bad) if verdict else (good, settings.target)
        if bad <= max(lowest, good * PRECISION) or good >= highest:
            return
        if good and bad < math.inf:
            target = math.sqrt(good * bad)
        else:
            target = min(highest, good * stride) if good else max(lowest, bad / stride)
        settings, stride = settings._replace(target=target), stride**2
