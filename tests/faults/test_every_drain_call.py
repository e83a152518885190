"""Every mishap at every call of a drain, since random histories seldom land on a given one."""

import pytest

from tests.faults.fleets import FLEETS
from trimtab.sim.drill import sabotage
from trimtab.sim.drill.guarantees import BrokenGuaranteeError, Guarantee
from trimtab.sim.drill.history import History
from trimtab.sim.drill.sabotage import Mishap
from trimtab.sim.fakes.store import MemoryStore


def about_to_drain(kind):
    """Two replicas, of which one is no longer needed."""
    history = History(FLEETS[kind])
    history.set_load(0.25)
    history.run(10)
    history.set_load(0.1)
    return history


def sweep(kind, mishap, monkeypatch, load_returns=False):
    """Plays one history for each call that the drain makes, and says how many that was."""
    go_wrong = sabotage._go_wrong
    for at_call in range(200):
        history, struck = about_to_drain(kind), []

        def strike(mishap, call, meanwhile, history=history, struck=struck):
            struck.append(mishap)
            if load_returns:
                history.set_load(0.25)
                for _ in range(3):  # enough to call the drain off and route to the replica again
                    history.tick()
                history.workload.advance()
                history.auditor.watch_routing()
            return go_wrong(mishap, call, meanwhile)

        monkeypatch.setattr(sabotage, "_go_wrong", strike)
        history.botch_drain(mishap, at_call)
        history.run(12)
        history.recover()
        if not struck:
            return at_call
    raise AssertionError("the drain never ends")


@pytest.mark.parametrize("mishap", Mishap)
@pytest.mark.parametrize("kind", ["ec2", "asg", "service-we-route"])
def test_a_drain_survives_a_mishap_at_any_call(kind, mishap, monkeypatch):
    assert sweep(kind, mishap, monkeypatch) > 15


@pytest.mark.parametrize("kind", ["ec2", "asg", "service-we-route"])
def test_load_may_return_between_any_two_calls(kind, monkeypatch):
    assert sweep(kind, Mishap.INTERLEAVE, monkeypatch, load_returns=True) > 15


def test_without_the_write_that_settles_it_a_recalled_replica_is_cut(monkeypatch):
    monkeypatch.setattr(MemoryStore, "settle", lambda store, order, verdict: verdict)
    with pytest.raises(BrokenGuaranteeError, match=Guarantee.NO_CUT):
        sweep("ec2", Mishap.INTERLEAVE, monkeypatch, load_returns=True)
