"""What sets each peer apart. Loads are in replicas at their target, one for each 15 s tick."""

from trimtab.sim.backtest.peers import PEERS, Sight


def counts(name, start, loads, boots=True):
    rule, current, ready, found = PEERS[name].rule(PEERS[name].down_s), start, start, []
    for tick, load in enumerate(loads):
        current = rule(Sight(15 * tick, load, ready, current))
        ready = current if boots else min(ready, current)
        found.append(current)
    return found


def test_hpa_ignores_a_tenth_and_at_most_doubles():
    assert counts("hpa", 10, [10.9, 9.1, 100, 100]) == [10, 10, 20, 40]


def test_hpa_counts_booting_pods_as_idle_when_growing():
    assert counts("hpa", 10, [15, 16, 17], boots=False) == [15, 15, 17]


def test_hpa_shrinks_to_the_most_wanted_in_five_minutes():
    found = counts("hpa", 10, [10, 2, 6] + [2] * 21)
    assert (found[19], found[20], found[22]) == (10, 6, 2)


def test_knative_starts_in_panic_then_follows_a_minutes_mean_and_at_most_halves():
    assert counts("knative", 16, [1] * 8) == [16] * 4 + [8, 4, 2, 1]
    assert counts("knative", 10, [10] * 5 + [14])[-1] == 11


def test_knative_panics_at_double_and_holds_for_a_minute():
    assert counts("knative", 4, [4] * 5 + [9, 4, 4, 4, 4])[5:] == [9, 9, 9, 9, 4]


def test_ray_serve_grows_after_thirty_seconds():
    assert counts("ray-serve", 2, [6, 6, 6]) == [2, 2, 6]


def test_ray_serve_shrinks_to_the_latest_wish_and_stops_at_one():
    assert counts("ray-serve", 10, [9] * 39 + [2, 2])[-2:] == [10, 2]
    found = counts("ray-serve", 10, [0] * 82)
    assert (found[40], found[-1]) == (1, 0)


def test_skyserve_waits_five_minutes_up_twenty_down_and_not_at_all_from_zero():
    assert counts("skyserve", 2, [6] * 21)[-2:] == [2, 6]
    assert counts("skyserve", 6, [2] * 81)[-2:] == [6, 2]
    assert counts("skyserve", 0, [3]) == [3]


def test_flash_has_no_growth_limit_and_counts_booting_containers_as_on_target():
    assert counts("flash", 4, [100]) == [100]
    assert counts("flash", 4, [20] + [1] * 30, boots=False)[21] == 17


def test_aws_acts_on_three_late_points_up_and_fifteen_down():
    assert counts("aws", 2, [6] * 20).index(6) == 4 * (3 + 2 - 1)
    assert counts("aws", 6, [2] * 70).index(2) == 4 * (15 + 2 - 1)
