"""Whatever is typed or sent, a parser gives a value or its own kind of error."""

import json
import math
import os
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.scenarios.story import CHAT
from trimtab.aws.runtime import events
from trimtab.files.demand_file import parse_demand
from trimtab.files.fleet_file import FleetFileError, parse_fleet
from trimtab.metrics.readings import read_page
from trimtab.model.config import units
from trimtab.model.config.schedule import Schedule
from trimtab.model.config.selector import parse_selector
from trimtab.model.config.signals import Scrape
from trimtab.sim.traces import TraceError, read_trace

# The same few cases on every run, unless FUZZ_EXAMPLES asks for many random ones.
LONG = int(os.environ.get("FUZZ_EXAMPLES", "0"))
FUZZ = settings(max_examples=LONG or 120, derandomize=not LONG, database=None)


def spliced(*pieces):
    """Text that comes close to a grammar, which random text almost never does."""
    return st.lists(st.sampled_from(pieces) | st.characters(), max_size=8).map("".join)


NUMBERS = ("0", "1", "15", ".", ",", "-", "e9", "9" * 400, "\u0663", "\u00b2", "nan", "inf", " ")
QUANTITIES = spliced(*NUMBERS, "ms", "m", "s", "h", "w", "%", "Gi", "MB")
SELECTORS = spliced("jobs", "{", "}", 'a="b"', 'a=~"', "a!~`", '"', "`", ",", "\\", "(", "(?a)", "(?u)", "*")
TIMES = spliced(*NUMBERS, "08:00", "24:00", ":", "mon", "fri", "UTC", "Europe", "/", "..")
AWKWARD = (
    None,
    True,
    0,
    -1,
    10**400,
    1e308,
    math.inf,
    math.nan,
    "",
    "9" * 400,
    "\0",
    [],
    {},
    [[]],
    [{}],
    {"": {}},
)
VALUES = st.sampled_from(AWKWARD) | QUANTITIES | SELECTORS | TIMES

SCHEDULE = {"min": 2, "days": "mon-fri", "start": "08:00", "end": "18:00", "time_zone": "Europe/Berlin"}
FLEET = CHAT | {
    "endpoint": {"port": 8000, "health_path": "/health", "timeout": "3s"},
    "signals": [{"scrape": "vllm", "target": 25}, {"scrape": 'done{a="b"}', "target_rate": 2}],
    "scale_up": {"tolerance": "10%", "limits": [{"percent": "50%", "period": "1m"}]},
    "drain": {"timeout": "15m", "in_flight": "vllm"},
    "pools": {"small": {"instance_type": "g5.xlarge", "capacity": 25, "price": 1.0, "max": 50}},
    "schedules": [SCHEDULE],
}
BUNDLE = {"resources": {"CPU": "1500m", "memory": "8Gi", "GPU": 1}, "count": 2, "labels": {"zone": ["!a"]}}
DEMAND = {"bundles": [BUNDLE], "groups": [{"bundles": [BUNDLE], "strategy": "pack"}], "floor": [BUNDLE]}
ALARM = {"alarmName": "trimtab:chat", "state": {"value": "ALARM"}}
EVENTS = (
    {"fleet": "chat", "wake": True},
    {"fleet": "chat", "replica": "i-0abc", "notice": "stopping", "detail": "SIGTERM"},
    {"alarmData": ALARM},
    {"detail-type": "CloudWatch Alarm State Change", "detail": ALARM},
    {"Records": [{"Sns": {"Message": '{"AlarmName": "trimtab:chat", "NewStateValue": "ALARM"}'}}]},
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [(key, *rest) for key in keys for rest in [(), *places(value[key])]]


@st.composite
def damaged(draw, good):
    """With one value replaced or left out, at any depth."""
    whole = part = json.loads(json.dumps(good))
    *path, last = draw(st.sampled_from(places(good)))
    for key in path:
        part = part[key]
    if draw(st.integers(0, 9)):
        part[last] = draw(VALUES)
    else:
        del part[last]
    return whole


def test_what_is_damaged_below_is_valid_when_whole():
    assert parse_fleet(json.dumps(FLEET)).schedules
    assert parse_demand(json.dumps(DEMAND)).groups
    assert [events.tick_request(event, 0).fleet for event in EVENTS] == ["chat"] * len(EVENTS)


@pytest.mark.parametrize(
    "parse", [units.parse_duration, units.parse_share, units.parse_cpu, units.parse_memory]
)
@FUZZ
@given(st.sampled_from(AWKWARD) | QUANTITIES)
@example(10**400)
@example("9" * 400)
def test_a_quantity_is_a_number_or_a_value_error(parse, written):
    with suppress(ValueError):
        assert math.isfinite(parse(written))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@FUZZ
@given(SELECTORS | SELECTORS.map("jobs{{a=~`{}`}}".format))
@example('jobs{a=~"' + "(" * 2000 + '"}')
def test_a_selector_that_is_accepted_can_be_used(text):
    try:
        selector = parse_selector(text)
    except ValueError:
        return
    assert selector.accepts({"a": "b"}) in (True, False)


LINE_PARTS = (
    "jobs",
    "vllm:num_requests_running",
    "{",
    "}",
    '"jobs"',
    'a="b"',
    "=",
    '"',
    "\\",
    "#",
    "\t",
    *NUMBERS,
)
LINES = st.tuples(
    st.sampled_from(["", "jobs", "jobs ", "jobs{", '{"jobs"']), spliced(*LINE_PARTS), QUANTITIES
)


@FUZZ
@given(
    st.lists(LINES.map(lambda parts: "".join(parts).encode(errors="surrogatepass")) | st.binary(), max_size=3)
)
def test_any_page_gives_a_usable_load_or_a_problem(lines):
    for reading in read_page(b"\n".join(lines), [Scrape(scrape="jobs"), Scrape(scrape="vllm")]).values():
        assert reading.problem if reading.value is None else 0 <= reading.value < math.inf


@FUZZ
@given(damaged(FLEET))
def test_a_fleet_file_raises_only_its_own_error(fleet):
    with suppress(FleetFileError):
        assert parse_fleet(json.dumps(fleet)).scrapes


@FUZZ
@given(
    damaged(DEMAND).map(json.dumps)
    | st.binary()
    | spliced("bundles", ": ", "- ", "\n", "&a ", "*a", "<<", "{", "!")
)
def test_a_demand_file_raises_only_its_own_error(content):
    with suppress(FleetFileError):
        assert parse_demand(content).model_dump_json()


@FUZZ
@given(damaged(SCHEDULE))
def test_a_schedule_is_refused_or_has_times_of_day(written):
    with suppress(ValueError):
        assert "00:00" <= Schedule.model_validate(written).end <= "24:00"


DATES = spliced(
    *NUMBERS, "2026-03-08", "31/12/", "9999", "0001-01-01", "T", "02:30", ":", "Z", "+99", "PM", "Jan", '"'
)
CELLS = st.sampled_from(["60", "120", "2026-03-08 02:30"]) | DATES


@FUZZ
@given(
    header=st.sampled_from([("time", "requests"), ("timestamp", "input_tokens"), ("time", "duration_ms")]),
    first=st.sampled_from([("0", "5"), ("2026-03-08 02:00", "5")]),
    rows=st.lists(st.tuples(CELLS, st.just("7") | QUANTITIES), min_size=1, max_size=2),
    delimiter=st.sampled_from(",;\t"),
)
@example(
    header=("time", "requests"),
    first=("2026-03-08 02:00", "5"),
    rows=[("02:30" + "9" * 400, "7")],
    delimiter=",",
)
@example(
    header=("time", "requests"),
    first=("2026-03-08 02:00", "5"),
    rows=[("2026-03-08 02:30 +99", "7")],
    delimiter=",",
)
def test_a_trace_raises_only_its_own_error(tmp_path_factory, header, first, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes("\n".join(map(delimiter.join, [header, first, *rows])).encode(errors="surrogatepass"))
    with suppress(TraceError):
        assert read_trace(path)


@FUZZ
@given(st.sampled_from(EVENTS).flatmap(damaged) | VALUES)
@example({"Records": [{"Sns": {"Message": "[" * 100_000}}]})
def test_an_event_names_a_fleet_or_is_ignored_or_refused(event):
    with suppress(ValueError):
        request = None if events.is_from_queue(event) else events.tick_request(event, 0)
        assert request is None or events.is_fleet_name(request.fleet)


@FUZZ
@given(damaged({"fleet": "chat", "due": 1000.5}) | VALUES)
@example({"fleet": "chat", "due": math.nan})
def test_a_slot_names_a_fleet_or_is_refused(message):
    with suppress(ValueError):
        request = events.slot_request(json.dumps(message))
        assert events.is_fleet_name(request.fleet)
        assert math.isfinite(request.due)
