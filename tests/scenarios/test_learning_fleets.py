"""What the rest of the decision does for a fleet whose capacities are learned."""

import pytest

from tests.scenarios.fleets import GROUP_KINDS, state_of, under_load, watch
from tests.scenarios.test_lasting_trouble import HOUR, spoil_new_servers
from trimtab.sim.drill.troubles import Fault

LEARNS = [{"scrape": "vllm", "objective": {"ttft": "2s", "tpot": "50ms"}}]
UNEQUAL = {
    "small": {"instance_type": "g6.xlarge", "price": 1, "capacity": 25, "max": 3},
    "large": {"instance_type": "g6.2xlarge", "price": 3, "capacity": 50},
}


@pytest.mark.parametrize("rolling", [False, True])
def test_an_edit_between_stated_and_learned_capacities_keeps_the_fleet_near_its_size(rolling):
    history = under_load(8.7, pools=UNEQUAL, traffic={}, interval="30s", scale_down={"window": 0})
    for objective in ("both", None):
        before = len(history.workload.working)
        if rolling:
            history.edit(1, 1 if objective else 2)
        history.set_objective(objective)
        history.run(1)
        assert state_of(history).count <= before + 1
        # Until the weights are learned, the small replicas get more than their share, and the fleet grows for that.
        counts = watch(history, 1200)
        assert 5 <= min(counts) <= max(counts) <= 12


def test_a_fleet_stops_growing_when_its_servers_keep_freezing_under_light_load():
    history = under_load(
        6, signals=LEARNS, replicas={"min": 10, "max": 50}, interval="30s", **GROUP_KINDS["asg"]
    )
    assert spoil_new_servers(history, Fault.SILENT, 180, 2 * HOUR) <= 20
    assert [setback.kind for setback in state_of(history).setbacks] == ["crash"]
