"""The largest fleet that a file may ask for has a state that DynamoDB can hold."""

import zlib
from random import Random

import pytest
from pydantic import ValidationError

from tests.scenarios.story import CHAT, fleet
from trimtab.aws.runtime.table_layout import LARGEST_BODY
from trimtab.metrics.work import KV_DIGITS, SECONDS_DIGITS
from trimtab.model.codec import decode, encode
from trimtab.model.config.fleet import LEARNED_BYTES, MOST_REPLICAS
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Reading, Tail, Work
from trimtab.model.replica import Replica
from trimtab.model.state import State

NOW = 1.8e9
COMPUTE = {"ec2": CHAT["compute"], "ecs_service": {"ecs_service": {"cluster": "main", "service": "chat"}}}
PRESETS = ("vllm", "sglang", "tgi")


def with_counters(kind, counters, most):
    """Presets first, since they keep the most."""
    signals = [{"scrape": name, "target": 25} for name in PRESETS]
    signals += [{"scrape": f"done_{number}", "target_rate": 2} for number in range(7)]
    return fleet(compute=COMPUTE[kind], signals=signals[:counters], replicas={"max": most}, traffic={})


def crowded(settings):
    """A year-old fleet at its maximum, with a tenth as many draining. All that can be random is."""
    chance = Random(1)

    def replica():
        ec2 = settings.compute.kind == "ec2"
        return Replica(
            f"i-0{chance.getrandbits(64):016x}" if ec2 else f"{chance.getrandbits(128):032x}",
            Phase.SERVING,
            NOW - chance.random() * 3e7,
            zone=f"us-east-1{chance.choice('abc')}",
            address=f"127.0.{chance.randrange(256)}.{chance.randrange(256)}",
            served=True,
            offer=settings.offers[0].key,
        )

    def reading(key):
        if key in settings.counters:
            return Reading(float(chance.randrange(10**9)))
        plain = (float(chance.randrange(n)) if n else "" for n in (100, 0, 20, 10**8, 10**11))
        return Reading(*plain, work(settings.learning[key]) if key in settings.learning else None)

    def work(objective):
        tokens = (float(chance.randrange(n)) for n in (10**12, 10**11, 10**11))
        tails = (limit and tail() for limit in (objective.ttft, objective.tpot))
        return Work(*tokens, seconds(10**9), round(chance.random(), KV_DIGITS), *tails)

    def tail():
        count, *over = (float(chance.randrange(n)) for n in (10**8, 10**7, 10**7))
        return Tail(count, seconds(10**8), 1.0, 2.5, *over)

    def seconds(most):
        return round(chance.random() * most, SECONDS_DIGITS)

    replicas = tuple(replica() for _ in range(settings.replicas.max))
    replicas += tuple(
        replica().to_draining(settings, NOW - 900 * chance.random(), "replaced")
        for _ in range(len(replicas) // 10)
    )
    meters = {key: {each.id: reading(key) for each in replicas} for key in sorted(settings.metered)}
    return State(NOW, replicas=replicas, meters=meters)


@pytest.mark.parametrize("kind", COMPUTE)
@pytest.mark.parametrize("counters", [1, 3, 10])
def test_a_fleet_at_its_limit_fits_and_one_more_replica_is_refused(kind, counters):
    most = with_counters(kind, counters, 1).most_replicas
    settings = with_counters(kind, counters, most)
    assert len(settings.metered) == counters
    assert LARGEST_BODY / 2 < len(encode(State, crowded(settings))) <= LARGEST_BODY
    with pytest.raises(ValidationError, match=f"at most {most:,} replicas|equal to {MOST_REPLICAS}"):
        with_counters(kind, counters, most + 1)


@pytest.mark.parametrize(
    ("kind", "objective", "pools"),
    [
        ("ec2", {"max_queued": "1%"}, 0),
        ("ec2", {"ttft": "2s"}, 20),
        ("ec2", {"ttft": "2s", "tpot": "50ms"}, 0),
        ("ecs_service", {"ttft": "2s", "tpot": "50ms"}, 0),
    ],
)
def test_a_fleet_that_learns_fits_at_its_limit_with_its_work_and_what_it_has_learned(kind, objective, pools):
    def learning(most):
        return fleet(
            compute=COMPUTE[kind],
            signals=[{"scrape": "vllm", "objective": objective}],
            replicas={"max": most},
            traffic={},
            pools={f"p{number}": {"price": 1} for number in range(pools)},
        )

    state = crowded(learning(learning(1).most_replicas))
    stored = encode(State, state)
    assert 0.8 * LARGEST_BODY < len(stored) + LEARNED_BYTES * max(1, pools) <= LARGEST_BODY
    assert decode(State, stored).meters == state.meters


def test_a_reading_without_work_is_stored_as_earlier_releases_stored_it():
    assert zlib.decompress(encode(Reading, Reading(3, "", 1, 7, 9))) == b'[3.0,"",1.0,7.0,9.0]'
