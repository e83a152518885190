import pytest

from tests.scenarios.story import fleet
from trimtab.control.dispatch import MOST_FLEETS
from trimtab.model.config.rejection import RejectedError
from trimtab.operate.apply import apply
from trimtab.sim.fakes.world import World


def test_a_full_stack_takes_edits_but_no_new_fleet_until_one_goes():
    store = World(0).store
    for number in range(MOST_FLEETS):
        assert apply(store, fleet(name=f"fleet-{number}"), {}, 0).created
    with pytest.raises(RejectedError, match="at most 150 fleets"):
        apply(store, fleet(), {}, 0)
    assert store.load("chat") is None
    assert apply(store, fleet(name="fleet-0", interval=30), {}, 0).outcome == "updated"
    store.remove("fleet-0")
    assert apply(store, fleet(), {}, 0).created
