"""A latency objective on the simulator's token-level engine."""

import pytest

from tests.policy.latency import HOUR, lengths, play
from trimtab.model.codec import encode
from trimtab.model.learned import Learned
from trimtab.sim.queueing.profiles import parse_profile

LIMITS = {"ttft": "3s", "tpot": "100ms"}
ARN = "arn:aws:elasticloadbalancing:us-east-1:123456789012"


@pytest.fixture(scope="module")
def steady():
    return play(LIMITS, [3] * 150)


def test_it_keeps_the_objective_on_close_to_the_fewest_replicas(steady):
    count = steady.targets[-1]
    assert steady.outcome.late < 0.01
    assert play(LIMITS, [3] * 60, least=count - 2, most=count - 2).outcome.late > 0.01


def test_it_learns_the_engines_step_time(steady):
    (profile,) = steady.learned().profiles.values()
    assert profile.step[0] == pytest.approx(parse_profile("8b-l4").step_s, rel=0.15)
    assert len(encode(Learned, steady.learned())) < 8000


@pytest.mark.parametrize(
    ("engine", "limit"),
    [("8b-l4", "compute"), ("8b-l4,kv_tokens=30000", "KV cache"), ("8b-l4,slots=6", "slots")],
)
def test_it_says_what_limits_a_replica(engine, limit):
    assert play(LIMITS, [2] * 60, engine).learned().sustained.limited_by == limit


def test_longer_prompts_get_more_replicas_at_the_same_rate():
    run = play(LIMITS, [3] * 120, tokens=lengths(1000, drift=lambda at_s: (1 if at_s < 3600 else 2.5, 1)))
    assert run.targets[HOUR + 20] >= 1.5 * run.targets[HOUR - 10]


@pytest.mark.parametrize("limits", [{"ttft": "20ms"}, {"ttft": "700ms"}, {"tpot": "25ms"}])
def test_a_limit_that_an_idle_replica_misses_is_reported_and_not_bought_for(steady, limits):
    run = play(limits, [3] * 120)
    assert "more replicas cannot help" in run.reason("out_of_reach").text
    assert run.targets[-1] <= steady.targets[-1] + 1
    assert max(run.targets) <= 3.5 * steady.targets[-1]
    assert run.reason("objective").numbers["allowance_used"] > 1


def test_the_other_limit_is_still_kept_while_one_is_out_of_reach():
    run = play({"ttft": "20ms", "tpot": "60ms"}, [3] * 150, warm_up_s=3600)
    assert run.reason("out_of_reach")
    assert run.outcome.tpot.late < 0.01


def test_a_limit_is_taken_up_again_when_the_prompts_shorten():
    run = play(
        {"ttft": "2s"}, [2] * 240, tokens=lengths(6000, drift=lambda at_s: (1 if at_s < 7200 else 0.2, 1))
    )
    assert run.reason("out_of_reach", 2 * HOUR - 10)
    assert not run.reason("out_of_reach")


def test_a_fleet_held_at_its_max_does_not_blame_the_limit():
    run = play(LIMITS, [2] * 30 + [6] * 45 + [2] * 45, most=4)
    assert not any(run.reason("out_of_reach", tick) for tick in range(len(run.decisions)))
    assert run.learned().margin.lean < 0.2


def test_the_requests_after_a_rise_are_no_evidence_about_light_load():
    run = play({"ttft": "2s"}, [0.1] * 20 + [5] * 5, least=8, most=8, tokens=lengths(1000))
    assert run.learned().lateness["ttft"].bands[0].requests <= 1.2 * 0.1 * 20 * 60


def test_a_trickle_of_requests_needs_one_replica():
    assert set(play(LIMITS, [0.02] * 240).targets) == {1}


def on_two_pools(objective, per_minute, weak, strong):
    pools = {
        name: {
            "price": price,
            "min": 1,
            "instance_type": f"{name}.xlarge",
            "target_group": f"{ARN}:targetgroup/{name}/0",
        }
        for name, price in (("weak", 1.0), ("strong", 1.2))
    }
    run = play(
        objective,
        per_minute,
        options={"pool_engines": {"weak": parse_profile(weak), "strong": parse_profile(strong)}},
        pools=pools,
        compute={"ec2": {"launch_template": "lt-0abc1234def567890", "subnets": ["subnet-0a1"]}},
        traffic={"listener_rule": f"{ARN}:listener/app/chat/0/0"},
    )
    return run, {key.partition("/")[0]: each for key, each in run.learned().profiles.items()}


def test_pools_of_different_speed_need_no_capacity():
    run, profiles = on_two_pools(LIMITS, [5] * 90, "8b-l4", "8b-l4,speed=2")
    # At half the step time, the faster engine also has more of the tpot left for work.
    assert 1.8 <= profiles["strong"].weight / profiles["weak"].weight <= 3.4
    assert [replica.offer[:4] for replica in run.decisions[-1].state.replicas].count("weak") == 1


def test_a_pool_that_is_late_at_a_lower_utilisation_counts_for_less():
    _, profiles = on_two_pools({"ttft": "1.5s"}, [6] * 150, "8b-l4", "8b-l4,speed=2.5")
    assert profiles["strong"].merit == 1
    assert profiles["weak"].merit < 0.9


def test_a_buffer_does_not_stop_an_oversized_fleet_from_shrinking():
    run = play(LIMITS, [4] * 10 + [0.2] * 140, replicas={"max": 50, "buffer": 2})
    assert run.targets[-1] <= 4
