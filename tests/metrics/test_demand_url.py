"""Demand that a scheduler serves, read through the probe."""

import json

import pytest

from tests.metrics.servers import mute, reply, serving
from trimtab.metrics.client import MAX_PAGE_BYTES
from trimtab.metrics.demand import fetch_demand
from trimtab.metrics.remote import RemoteMetrics, answer
from trimtab.model.config.demand import Demand
from trimtab.ports import PortError

PROBE = RemoteMetrics(lambda event: json.dumps(answer(json.loads(event), None)).encode())


def url(target):
    return f"http://{target.address}:{target.port}/demand?token=hush"


@pytest.mark.parametrize(
    "served", [{}, {"bundles": [{"resources": {"cpu": "1500m"}, "count": 2, "labels": {"gpu": ["L4"]}}]}]
)
def test_what_is_served_arrives_whole(served):
    with serving(reply(json.dumps(served).encode())) as target:
        assert PROBE.demand(url(target)) == Demand.model_validate(served)


@pytest.mark.parametrize(
    ("respond", "words"),
    [
        (reply(b""), "not demand"),
        (reply(b"null"), "not demand"),
        (reply(b"bundles: []"), "not demand as JSON"),
        (reply(b'{"error": "busy"}'), "error"),
        (reply(b'{"bundles": [{"resources": {"CPU": -1}}]}'), "bundles.0.resources.CPU"),
        (reply(b"{}", 503), "HTTP 503"),
        (reply(b"{}", 302, Location="/elsewhere"), "redirects are not followed"),
        (reply(b"{}" + b" " * MAX_PAGE_BYTES), "larger than"),
    ],
)
def test_anything_unreadable_is_an_error_and_not_zero(respond, words):
    with serving(respond) as target, pytest.raises(PortError, match=words) as caught:
        PROBE.demand(url(target))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(("listening", "words"), [(True, "no full answer"), (False, "refused")])
def test_a_scheduler_that_does_not_answer_is_an_error(listening, words):
    with mute(listening=listening) as target, pytest.raises(PortError, match=words):
        fetch_demand(url(target), timeout_s=0.5)


@pytest.mark.parametrize("answered", [b"{}", b"null"])
def test_an_empty_reply_from_the_probe_is_not_empty_demand(answered):
    with pytest.raises(PortError, match="not demand"):
        RemoteMetrics(lambda _: answered).demand("http://127.0.0.1/never-asked")
