"""The advice in each error of the offline commands is followed, and must lead to the right answer."""

import ast
import gzip
import json
import os
import re
import shlex
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from click.testing import CliRunner

import trimtab
from tests.sim.exports import alb, panel, stamp
from trimtab.cli.main import main
from trimtab.sim.traces import cells, table

FLEET = "name: chat\nreplicas: {max: 20}\nsignals: [{scrape: vllm, target: 6}]\n"
SERIES = panel("time,count", 10, 20, 30)
LOG = alb(0) + alb(3)
BACKTEST = "backtest chat.yaml trace --policies fixed"
JOBS = '{"bundles": [{"resources": {"CPU": 4}, "count": 2}]}'
STRAY = "time,count\n" + "".join(f"{stamp(at)},1\n" for at in (0, 60, 120, 180, 90_000))
POOLS = FLEET + "pools: {a: {price: 1}, b: {%s}}\n"
RISING = panel("time,requests_total", *range(100, 170, 10))


@dataclass
class Case:
    """`advice` must be in the message. Each way of following it gives an expected answer."""

    trace: object
    advice: str
    offered: dict = field(default_factory=dict)
    """Options that the message spells out, to pass as they stand, each with the requests that result."""
    mended: object = None
    """The trace after the advised edit."""
    then: str | None = None
    """The options after the advised change."""
    requests: int = 60
    words: str = ""
    command: str = BACKTEST
    fleet: str = FLEET
    mended_fleet: str | None = None


def edit(old, new, advice, mended=SERIES):
    return Case(SERIES.replace(old, new), advice, mended=mended)


def flags(words, advice, then, trace=SERIES, **more):
    return Case(trace, advice, words=words, then=then, **more)


def fleet(text, advice, mended, command=BACKTEST):
    return Case(SERIES, advice, fleet=text, mended_fleet=mended, command=command)


AS_RATES = {"--values per-second": 180, "--values per-minute": 3, "--values count": 3}
TOKENS = "--prompt-tokens 9 --output-tokens 2"
CASES = [
    flags("--warm-boot 60 --no-compare-warm", "has no use, since no run has a warm pool; remove it", ""),
    Case(
        SERIES,
        "give the mean with --prompt-tokens and",
        words="--engine 8b-l4",
        then=f"--engine 8b-l4 {TOKENS}",
    ),
    Case(
        SERIES,
        "raise kv_tokens",
        words=f"--engine kv_tokens=1 {TOKENS}",
        then=f"--engine kv_tokens=99 {TOKENS}",
    ),
    Case(SERIES, "add --engine", {"--engine 8b-h200": 60}, words=TOKENS),
    Case(
        SERIES,
        "--service-time has no use; remove it",
        words=f"--engine 8b-l4 {TOKENS} --service-time 3",
        then=f"--engine 8b-l4 {TOKENS}",
    ),
    Case(
        SERIES,
        "its pools are a, b",
        fleet=POOLS % "price: 2",
        words=f"--engine c:8b-l4 {TOKENS}",
        then=f"--engine b:8b-l4 {TOKENS}",
    ),
    # Two readings, and the options that choose between them.
    Case(
        "time,count\n01/02/2024 9:00,1\n01/02/2024 9:01,2",
        "day first",
        {"--date-order dmy": 3, "--date-order mdy": 3},
    ),
    Case("t_s;count\n0;2.000\n9;2", "thousands", {"--decimal comma": 2002, "--decimal point": 4}),
    Case(panel("time,value", 1.5, 1.5), "a count or a rate", AS_RATES),
    Case(panel("time,value", "0.001 K", 2), "a count or a rate", AS_RATES),
    Case(panel("time,rate(x[1m])*60", 1, 2), "its unit is unknown", AS_RATES, words="--value-column 2"),
    Case(RISING, "running total", {"--values counter": 60, "--values count": 910}, words="--value-column 2"),
    Case("time,count\n45365.5,1\n45365.51,2", "spreadsheet", {"--time-unit days": 3, "--time-unit s": 3}),
    Case("time,count\n0,1\n1000,2", "milliseconds", {"--time-unit ms": 3, "--time-unit s": 3}),
    Case("t_s,latency\n0,350\n3,200", "milliseconds", {"--service-unit ms": 2, "--service-unit s": 2}),
    Case("t_s,latency\n0,350 ms\n3,2\n4,1 s\n11,2", "milliseconds", {"--service-unit s": 4}),
    Case(
        "t_s,latency_s,duration_s\n0,1,2\n3,1,2",
        "the service time",
        {"--service-column latency_s": 2},
        words="--values none",
    ),
    Case("at s,count\n0,1\n9,2", "no column is named as a time", {"--time-column 'at s'": 3}),
    Case("0,1\n9,2\n11,2\n30,1", "no column is named as a time", {"--time-column 1": 4}),
    Case(panel("time,offset,count", "1,1", "2,2"), "each be the time", {"--time-column time": 3}),
    Case(panel("time,queue_duration_ms", 40, 50), "export the traffic too", {"--values none": 2}),
    Case(panel("time,ttft_ms,chat", "40,1", "50,2"), "like a series", {"--value-column chat": 3}),
    flags("", "--service-unit ms", "--service-time 2s", "t_s,latency\n0,350\n3,200", requests=2),
    Case(
        panel("Time,a,b", "1 rps,2 rps", "1 rps,2 rps"),
        "the traffic",
        {"--value-column a": 120, "--value-column '*'": 360},
    ),
    Case(
        panel("Time,my chat", 10, 20, 30),
        "like a series",
        {"--value-column 'my chat'": 60, "--values none": 3},
    ),
    Case(panel("", 10, 20, 30), "like a series", {"--value-column 2": 60}),
    Case(
        panel("Time,Latency", "1 s", "2 s"),
        "export the traffic too",
        {"--values none": 2},
        mended=panel("Time,Latency,count", "1 s,20", "2 s,40"),
    ),
    Case(
        panel("time,pod,count", "a b,1", "a b,2") + f"{stamp(0)},c,4",
        "one series",
        {"--where 'pod=a b'": 3, "--add-rows": 7},
    ),
    Case(SERIES + f"{stamp(0)},4", "remove one of the two", {"--add-rows": 64}, mended=SERIES),
    flags(
        "",
        "name their zone with --time-zone",
        "--time-zone Europe/Berlin",
        "time,count\n2025-10-26 01:00,0\n2025-10-26 02:00,20\n2025-10-26 02:00,40",
    ),
    Case(
        STRAY,
        "line 6 is 1.0 days after",
        {"--strays drop": 4, "--strays keep": 5},
        mended=STRAY.replace(stamp(90_000), stamp(240)),
        requests=5,
    ),
    Case(
        LOG + alb(1, group="web"),
        "target groups",
        {"--where target_group=chat": 2, "--where 'target_group=*'": 3},
    ),
    Case(LOG + alb(1, 86400, headers=1), "line 3 lasts 1.0 days", {"--strays drop": 2, "--strays keep": 3}),
    Case(panel("Time,Requests", 1.5, 1.5), "a count or a rate", AS_RATES),
    Case(
        panel("time,inflight", 1, 2),
        "export a request rate",
        {"--values count": 3},
        words="--value-column 2",
        mended=SERIES,
    ),
    Case(
        panel("time,pod,count", "a,1", "a,2") + f"{stamp(0)},b,1",
        "one series",
        {"--where pod=a": 3, "--add-rows": 4},
    ),
    flags("", "--values per-second", "--value-column chat --values per-second", panel("Time,chat", 0.5, 0.5)),
    # Options that do not fit.
    flags("--value-column x", "is a share", "--value-column count", panel("time,x,count", "1%,20", "2%,40")),
    flags("--where count=7", "as with --where count=30", "--where count=30", SERIES + f"{stamp(180)},30"),
    flags("--where count", "write it as COLUMN=VALUE", "--where count=*"),
    flags("--value-column x", "choose among 'time', 'count'", "--value-column count"),
    flags("--value-column x", "give the number of one", "--value-column 2"),
    flags("--values count", "remove --values", "", panel("time,x", "10 rpm", "50 rpm")),
    flags("--values count", "remove --values", "", "t_s,output_tokens\n0,1\n3,1", requests=2),
    flags(
        "--value-column x",
        "another column with --value-column",
        "--value-column count",
        panel("time,x,count", "1 ms,20", "1 s,40"),
    ),
    flags(
        "--value-column x",
        "another column with --value-column",
        "--value-column count",
        panel("time,x,count", ",20", ",40"),
    ),
    flags(
        "",
        "the right unit with --service-unit",
        "--service-unit us",
        "t_s,service_s\n0,350000\n3,200000",
        requests=2,
    ),
    flags("--time-marks end", "remove --time-marks", ""),
    flags(
        "--time-marks end",
        "name them with --service-column",
        "--time-marks end --service-column x",
        "t_s,x,output_tokens\n0,1,1\n3,1,1",
        requests=2,
    ),
    Case(SERIES, "not a time zone", {"--time-zone Europe/Berlin": 60}, words="--time-zone Berlin"),
    flags("", "check --time-column", "--time-column at", "time,at,count\n1,0,20\n1,9,40"),
    flags("", "the right unit with --time-unit", "--time-unit us", "t_s,count\n0,20\n200000000,40"),
    # Cells to mend.
    edit(",20", ",-20", "mend it, or leave the cell empty"),
    Case(
        SERIES.replace(",20", ",-20"), "leave the cell empty", mended=SERIES.replace(",20", ","), requests=40
    ),
    edit(",20", ",20 MB", "digits alone, or with a unit such as req/s"),
    edit(",20", ",1e99", "too large; mend it"),
    Case(panel("time,count", "1 rps", "2 requests"), "the whole column in one unit", mended=SERIES),
    Case(
        panel("time;count", "1,5", "2.5", delimiter=";"),
        "write all numbers alike",
        mended=panel("time;count", "1,5", "2,5", delimiter=";"),
        requests=4,
    ),
    Case(
        panel("time,count", "1,000", "2.5", "2.5"),
        "put quotes around",
        mended=panel("time,count", '"1,000"', "2.5", "2.5"),
        requests=1005,
    ),
    edit(",20", ',"20', "unclosed quote"),
    edit(stamp(60), "", "fill it in"),
    edit(stamp(60), "soon", "like 2025-01-31 14:05:00"),
    edit("2026-03-02 ", "", "like 2025-01-31 14:05:00"),
    edit(stamp(60), "1970-01-01", "over 5 years apart; mend one"),
    edit(":00,", ":00 CST,", "an offset such as +01:00", SERIES.replace(":00,", ":00 +01:00,")),
    Case(
        SERIES.replace(":00,", ":00 CST,"),
        "remove it and pass --time-zone",
        mended=SERIES,
        then="--time-zone America/Chicago",
    ),
    Case(
        "time,count\n13/01/2024 9:00,20\n01/13/2024 9:01,40",
        "write all dates alike",
        mended="time,count\n13/01/2024 9:00,20\n13/01/2024 9:01,40",
    ),
    Case(
        "t_s,end\n0,1\n3,2", "leave it empty", words="--end-column end", mended="t_s,end\n0,1\n3,", requests=2
    ),
    Case(
        '{"t": 0, "count": 20}\n{"t"\n{"t": 9, "count": 40}',
        "mend or remove it",
        mended='{"t": 0, "count": 20}\n{"t": 9, "count": 40}',
    ),
    Case(LOG + alb(5)[:90], "line 3 is not a whole entry", mended=LOG, requests=2),
    # Files to replace.
    Case(None, "check the path", mended=SERIES),
    Case("", "a row per request, or per interval", mended=SERIES),
    Case("time,count\n", "export it again with its data", mended=SERIES),
    Case(b"PK\x03\x04", "save it as CSV", mended=SERIES),
    Case(gzip.compress(SERIES.encode())[:-9], "pack it again", mended=gzip.compress(SERIES.encode())),
    Case(
        '[{"t": 0, "count": 20}, {"t"',
        "export it again",
        mended='[{"t": 0, "count": 20}, {"t": 9, "count": 40}]',
    ),
    Case(
        "[[0, 5], [9, 55]]",
        'like {"time": 0, "count": 5}',
        mended='{"time": 0, "count": 5}\n{"time": 9, "count": 55}',
    ),
    Case(
        '192.0.2.7 - - [02/Mar/2026:09:00:00 +0000] "GET /" 200\n' * 2,
        "such as timestamp,duration_s",
        mended=f"timestamp,duration_s\n{stamp(0)},1\n{stamp(3)},1",
        requests=2,
    ),
    Case(alb(0, headers=-1, status=301, actions="redirect"), "a busier time", mended=LOG, requests=2),
    Case({"a.csv": SERIES}, "name one file", mended=SERIES),
    Case(
        {"a.log": LOG, "b.log.gz": gzip.compress(LOG.encode())[:30]},
        "b.log.gz: the gzip",
        mended={"a.log": LOG, "b.log.gz": gzip.compress(LOG.encode())},
        requests=4,
    ),
    Case(os.mkfifo, "save it to a file", mended=SERIES),
    Case(SERIES + "x" * 2000, "keep only the rows and columns", mended=SERIES),
    Case(panel("time,count", *[1] * 21), "a shorter stretch", mended=SERIES),
    # The backtest's own options.
    flags("--last 1d", "only for --prometheus; remove it", ""),
    flags("--prometheus http://127.0.0.1:1", "either a trace file or --prometheus", ""),
    flags("--fail-above 100%", "add it to --policies", "--fail-above 100% --policies trimtab"),
    flags("--html no/page.html", "or choose another", "--html page.html"),
    flags("--html trace", "choose another name", "--html page.html"),
    flags("--policies best", "choose from trimtab, hpa", "--policies hpa"),
    flags("--warm-up 1h", "shorten it", "--warm-up 1m"),
    flags("--scale 0.000001", "--scale and --warm-up", "--scale 1"),
    flags("--scale 1000000", "check --scale", "--scale 0.000001", panel("time,count", 2 * 10**7, 4 * 10**7)),
    Case(SERIES.replace(stamp(120), stamp(500 * 86400)), "check its times", mended=SERIES),
    flags("--try target", "like scale_down.window=5m,15m", "--try scale_down.window=5m,15m"),
    flags("--try target=" + ",".join(map(str, range(1, 66))), "keep to 64", "--try target=1,2"),
    flags("", "give --slots", "--slots 8", fleet=FLEET.replace("target: 6", "target: 900000")),
    fleet(POOLS % "market: spot", "add pools.b.price", POOLS % "market: spot, price: 1"),
    fleet(FLEET.replace("scrape: vllm", "scrape: process_cpu_seconds"), "sizes on requests in flight", FLEET),
    # Plans.
    flags("", "exactly one of --load and --demands", "--load 6", command="plan chat.yaml"),
    flags("--load -1", "at least 0", "--load 0", command="plan chat.yaml"),
    fleet(
        POOLS % "max: 3", "add it, in dollars an hour", POOLS % "max: 3, price: 2", "plan chat.yaml --load 6"
    ),
    fleet(
        FLEET + "pools: {a: {price: 1}}",
        "`resources: {CPU: 8}`",
        FLEET + "pools: {a: {price: 1, resources: {CPU: 8}}}",
        "plan chat.yaml --demands jobs.json",
    ),
]


def run(folder, case, trace, fleet_text, words):
    folder.mkdir()
    (folder / "chat.yaml").write_text(fleet_text)
    (folder / "jobs.json").write_text(JOBS)
    files = (
        {f"trace/{name}": each for name, each in trace.items()}
        if isinstance(trace, dict)
        else {"trace": trace}
    )
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, str | bytes):
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    pipe = None
    if trace is os.mkfifo:
        os.mkfifo(folder / "trace")
        pipe = os.open(folder / "trace", os.O_RDWR)  # so that opening it does not wait for a writer
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "MAX_LINE_CHARS", 1000)
        patch.setattr(cells, "MAX_ROWS", 20)
        done = CliRunner().invoke(main, [*shlex.split(f"{case.command} {words}"), "--json"])
    if pipe is not None:
        os.close(pipe)
    return done


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.advice)
def test_following_the_advice_gives_the_right_answer(case, tmp_path):
    refused = run(tmp_path / "refused", case, case.trace, case.fleet, case.words)
    assert (refused.exit_code, case.advice in refused.stderr) == (2, True), refused.output
    assert [option for option in case.offered if option not in refused.stderr] == []
    ways = [(case.trace, case.fleet, f"{case.words} {each}", count) for each, count in case.offered.items()]
    if case.mended or case.mended_fleet or case.then is not None:
        words = case.words if case.then is None else case.then
        ways.append((case.mended or case.trace, case.mended_fleet or case.fleet, words, case.requests))
    assert ways
    for number, (trace, fleet_text, words, requests) in enumerate(ways):
        done = run(tmp_path / str(number), case, trace, fleet_text, words)
        assert done.exit_code == 0, done.output
        answer = json.loads(done.stdout)
        assert answer["requests"] == requests if case.command == BACKTEST else not answer["infeasible"]


def advice_in_source():
    """A pattern for each error that goes on, after a semicolon, to say what to do."""
    root = Path(trimtab.__file__).parent
    named = (
        "cli/traces/options.py",
        "cli/commands/backtest.py",
        "cli/commands/plan.py",
        "sim/queueing/gauges.py",
        "sim/queueing/lengths.py",
    )
    for path in (*root.glob("sim/traces/*.py"), *root.glob("sim/backtest/*.py"), *map(root.joinpath, named)):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in (
                "TraceError",
                "BacktestError",
                "BadInput",
            ):
                parts = getattr(node.args[0], "values", node.args[:1])
                pattern = ".*".join(re.escape(part.value) for part in parts if isinstance(part, ast.Constant))
                if ";" in pattern:
                    yield f"{path.name}:{node.lineno}", pattern


def test_every_error_that_gives_advice_has_a_case(tmp_path):
    said = [
        run(tmp_path / str(n), case, case.trace, case.fleet, case.words).stderr
        for n, case in enumerate(CASES)
    ]
    patterns = dict(advice_in_source())
    assert len(patterns) > 50
    assert [
        where for where, pattern in patterns.items() if not any(re.search(pattern, each) for each in said)
    ] == []
