"""Write the fixture for today's format: `python -m tests.formats.capture`. A released one is never written again."""

import json
import math
import zlib
from dataclasses import replace
from pathlib import Path

from tests.scenarios.fleets import (
    GROUP_KINDS,
    OFFICE,
    in_a_block,
    interrupt,
    one_task,
    spot_fleet,
    started,
    with_three_parked,
)
from tests.scenarios.served import Served
from tests.scenarios.story import Story
from trimtab.model.codec import FORMAT, encode
from trimtab.model.config.demand import Posted
from trimtab.model.decision import Record
from trimtab.model.facts import (
    ActionFailed,
    CallOffSettled,
    DrainDied,
    DrainEnded,
    Fact,
    Launched,
    LaunchRefused,
    Notice,
    Steered,
    TickFailed,
    Woken,
)
from trimtab.model.machine import Machine, Power, Refusal
from trimtab.model.overrides import Overrides, Pause, Pin
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import LaunchRefusedError

KINDS = {"spec": Spec, "state": State, "record": Record, "fact": Fact, "demand": Posted}
FACTS = [
    Launched(1.5, "token", (Machine("i-1", Power.PENDING, "127.0.0.4", "zone-a", "token"),)),
    LaunchRefused(2, "token", 1, Refusal.QUOTA, "VcpuLimitExceeded", "no more"),
    DrainEnded(3, "i-1", 2),
    DrainDied(4, "i-1", 0),
    CallOffSettled(5, "i-1", 2.5, won=True),
    Steered(6, 3, ("i-1",)),
    Notice(7, "i-1", "operator", "a bad GPU"),
    Woken(8, "an alarm"),
    ActionFailed(9, "stop", "denied", "i-1"),
    TickFailed(10, "throttled"),
]


def stories():
    """Each is caught in the middle of something."""
    rolling = started(replicas={"max": 3}, schedules=[OFFICE])
    rolling.run(105)
    spot = spot_fleet(load=75)
    interrupt(spot)
    service = Story(serving=3, load=25, scale_down={"window": 0}, **GROUP_KINDS["service"])
    service.run(45)
    signals = [{"scrape": "vllm", "objective": {"slots": 32}}, {"scrape": "requests_total", "target_rate": 5}]
    objective = Story(serving=2, load=40, signals=signals)
    objective.run(900)
    spec = objective.entry.spec
    overrides = Overrides(Pin(2, 2e6, "ops", "a launch"), Pause("scale_in", 2e6, "ops", "an incident"))
    objective.store.put_spec(replace(spec, revision=2, overrides=overrides, before_rollout=spec.fleet))
    resizing = one_task()
    resizing.ask((1, {"CPU": 2}), (1, {"GPU": 1}))
    resizing.run(30)
    learning = Served(3, serving=2)
    learning.run(600)
    warm = with_three_parked()
    warm.cloud.start_refusal, warm.load = (
        LaunchRefusedError(Refusal.CAPACITY, "InsufficientInstanceCapacity", "no"),
        50,
    )
    warm.run(30)
    block = in_a_block(125)
    while not block.said("block_ending"):
        block.run(15)
    return [rolling, spot, service, objective, resizing, learning, warm, block]


def items():
    for story in stories():
        yield "spec", story.entry.spec
        yield "state", story.state
        yield "record", story.store.records("chat", 0, math.inf, 1)[0]
        if story.entry.demand:
            yield "demand", story.entry.demand
    yield from (("fact", fact) for fact in FACTS)


def plain(kind, value):
    return json.loads(zlib.decompress(encode(KINDS[kind], value)))


if __name__ == "__main__":
    lines = (json.dumps({"kind": kind, "body": plain(kind, value)}) for kind, value in items())
    Path(__file__).with_name(f"{FORMAT}.jsonl").write_text("\n".join(lines) + "\n")
