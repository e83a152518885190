import pytest

from tests.scenarios.fleets import GROUP_KINDS, Cluster, mixed
from tests.scenarios.story import Story
from trimtab.model.codec import decode, encode
from trimtab.model.decision import Record
from trimtab.model.spec import Spec
from trimtab.operate.incident import Incident, conclusions, decide_again, dump, parse
from trimtab.sim.backtest.variants import variants

OBJECTIVE = [{"scrape": "vllm", "objective": {"slots": 32, "max_queued": "1%"}}]
STORIES = {
    "target": lambda: Story(serving=2, load=130, boot_s=60),
    "objective": lambda: Story(serving=2, load=130, boot_s=60, signals=OBJECTIVE),
    "pools": lambda: mixed(136),
    "demand": Cluster,
    "group": lambda: Story(serving=2, load=130, boot_s=60, **GROUP_KINDS["asg"]),
}


@pytest.mark.parametrize("kind", STORIES)
def test_every_stored_tick_is_decided_again_exactly(kind):
    story = STORIES[kind]()
    if kind == "demand":
        story.ask((5, {"CPU": 2}), lasting=200)
    story.run(420)
    story.load = story.load and 10
    story.run(480)
    spec = decode(Spec, encode(Spec, story.entry.spec))
    (same,) = variants(spec.fleet, ["interval=15s"]).values()
    records = story.store.records("chat", 0, story.world.now)
    assert any(record.actions for record in records)
    for record in records:
        incident = parse(dump(Incident(spec=spec, record=decode(Record, encode(Record, record)))))
        assert conclusions(decide_again(incident)) == conclusions(incident.record)
        assert conclusions(decide_again(incident, same)) == conclusions(incident.record)
