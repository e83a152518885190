"""One decision with its state read and written, at the usual size, at ten times it, and at the limit."""

import math
import time
from random import Random

from tests.scenarios.story import ZONES, fleet
from trimtab.control.tick import tick
from trimtab.model.codec import decode, encode
from trimtab.model.config.fleet import MOST_REPLICAS
from trimtab.model.decision import Record
from trimtab.model.observation import Reading
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.decide import decide
from trimtab.sim.fakes.world import World

HOUR_OF_TICKS = 240
REPEATS = 15


def after_an_hour(replicas, ticks=HOUR_OF_TICKS):
    """Random IDs and counters, which compress as badly as real ones, and a falling load, the longest history."""
    world, chance = World(1.8e9, records_kept=1), Random(1)
    settings = fleet(replicas={"max": replicas}, scale_down={"window": "1h"})
    world.store.put_spec(Spec(settings, zones=ZONES))
    for number in range(replicas):
        server = world.cloud.add("chat", f"us-east-1{'ab'[number % 2]}", boot_s=0)
        del world.cloud.servers[server.id]
        address = (
            f"127.0.{chance.randrange(256)}.{number % 256}" if replicas <= 256 else server.machine.address
        )
        server.machine = server.machine._replace(id=f"i-0{chance.getrandbits(64):016x}", address=address)
        server.reading = Reading(25.0, "", 0.0, chance.randrange(10**6), chance.randrange(10**9))
        world.cloud.servers[server.id] = server
        world.router.registered.add(server.id)
    for step in range(ticks):
        for server in world.cloud.servers.values():
            finished, progress = server.reading.finished, server.reading.progress
            load = float(chance.randint(0, 2 * round(22 - 15 * step / ticks)))
            server.reading = Reading(
                load, "", 0.0, finished + chance.randrange(60), progress + chance.randrange(1, 20000)
            )
        tick(world.ports, "chat")
        world.now += 15
    return world.store.load("chat"), world.store.records("chat", 0, math.inf)[0]


def best_ms(work):
    def once():
        began = time.process_time()
        work()
        return (time.process_time() - began) * 1000

    return min(once() for _ in range(REPEATS))


def figures(replicas, ticks=HOUR_OF_TICKS):
    snapshot, record = after_an_hour(replicas, ticks)
    stored = encode(State, record.before)

    def whole():
        encode(State, decide(snapshot.spec, decode(State, stored), record.observation).state)

    return {
        f"decide_{replicas}_ms": round(best_ms(whole), 2),
        f"codec_only_{replicas}_ms": round(best_ms(lambda: encode(State, decode(State, stored))), 2),
        f"state_{replicas}_kb": round(len(encode(State, snapshot.state)) / 1000, 1),
        f"record_{replicas}_kb": round(len(encode(Record, record)) / 1000, 1),
    }


def measure():
    return figures(20) | figures(100) | figures(1000) | figures(MOST_REPLICAS, ticks=8)


def misses(figures):
    if figures["decide_1000_ms"] >= 50:
        yield "a decision on 1,000 replicas takes 50 ms or more"
    if figures["decide_1000_ms"] > 12 * figures["decide_100_ms"]:
        yield "a decision on 1,000 replicas takes over 12 times as long as one on 100"
    if figures["state_1000_kb"] >= 100:
        yield "the state of 1,000 replicas is 100 kB or more"
    if figures[f"state_{MOST_REPLICAS}_kb"] >= 400:
        yield "the state of the largest fleet does not fit in a DynamoDB item"
