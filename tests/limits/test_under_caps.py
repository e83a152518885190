"""Input that would take gigabytes, or for ever, is refused within small caps on memory and CPU."""

import gzip
import sys
import time
import zlib
from contextlib import ExitStack

import pytest

from tests.limits.capped import capped, lines_from
from tests.metrics.servers import reply, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")

MEBIBYTE = b" " * 2**20

READ_PAGES = """
from trimtab.metrics.demand import fetch_demand
from trimtab.metrics.promql import query_total
from trimtab.metrics.survey import DirectMetrics
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.machine import Target
from trimtab.model.config.signals import Scrape, Signal
from trimtab.ports import PortError

for port, timeout_s in (map(int, each.split()) for each in sys.argv[1:]):
    url, replica = f"http://127.0.0.1:{port}", Target("a", "127.0.0.1", port)
    survey = DirectMetrics().survey(Endpoint(timeout=timeout_s), [replica], [Scrape(scrape="vllm")])
    print(survey.readings["vllm"]["a"].problem)
    try:
        fetch_demand(url, timeout_s)
    except PortError as error:
        print(error)
    signal = Signal.model_validate({"promql": "up", "prometheus": {"url": url}, "target": 1})
    print(query_total(signal.source, timeout_s=timeout_s).problem)
"""

READ_FILES = """
from trimtab.files.demand_file import load_demand
from trimtab.files.fleet_file import FleetFileError, load_fleet

for path in sys.argv[1:]:
    for load in (load_fleet, load_demand):
        try:
            load(path)
        except FleetFileError as error:
            print(error.problems[0].text)
"""

READ_ITEM = """
from trimtab.model.codec import CorruptError, decode
from trimtab.model.state import State

try:
    decode(State, open(sys.argv[1], "rb").read())
except CorruptError as error:
    print(error)
"""


def without_end(chunk, pause_s=0):
    def respond(request):
        request.send_response(200)
        request.end_headers()
        while True:
            request.wfile.write(chunk)
            time.sleep(pause_s)

    return respond


@pytest.fixture(scope="module")
def stored_bomb(tmp_path_factory):
    """380 MiB in under 400 kB. A block that follows a full flush can be repeated."""
    stream = zlib.compressobj(9)
    first, block = (stream.compress(MEBIBYTE) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    path = tmp_path_factory.mktemp("item") / "body"
    path.write_bytes(first + block * 379)
    assert path.stat().st_size < 400_000
    return path


def test_endless_compressed_and_slow_pages_are_refused_by_every_reader():
    bomb = reply(gzip.compress(MEBIBYTE) * 1000, Content_Encoding="gzip")
    pages = [(without_end(MEBIBYTE), 10), (bomb, 10), (without_end(b" ", 0.05), 1)]
    with ExitStack() as servers:
        ports = [f"{servers.enter_context(serving(page)).port} {timeout_s}" for page, timeout_s in pages]
        problems = lines_from(READ_PAGES, *ports)
    too_large = ["larger than 4 MiB", "larger than 4 MiB", "the answer is over"]
    too_slow = ["no full answer within 1s", "no full answer within 1s", "did not answer in 1s"]
    for problem, words in zip(problems, too_large * 2 + too_slow, strict=True):
        assert words in problem


def test_alias_bombs_deep_nesting_and_huge_files_are_refused_by_both_readers(tmp_path):
    lists = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(15)]
    merges = [f"a{n + 1}: &a{n + 1} {{<<: *a{n}, k{n}: *a{n}, l{n}: *a{n}}}" for n in range(60)]
    chain = [f"a{n + 1}: &a{n + 1} [[[[*a{n}]]]]" for n in range(1000)]
    texts = ["\n".join(["a0: &a0 {k: x}", *lines]) for lines in (lists, merges, chain)]
    texts += ["a: " + "[" * 200_000, ""]
    paths = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    with paths[-1].open("wb") as sparse:
        sparse.truncate(2**30)
    expected = ["over 20,000 values", "over 300,000 values"] * 2 + ["20 levels deep"] * 4
    for problem, words in zip(lines_from(READ_FILES, *paths), [*expected, "256 kB", "8192 kB"], strict=True):
        assert words in problem


def test_a_compressed_bomb_in_a_stored_item_is_corrupt(stored_bomb):
    assert lines_from(READ_ITEM, stored_bomb) == ["it expands to over 32 MiB"]


def test_the_cap_stops_a_reader_that_has_no_limit(stored_bomb):
    unlimited = "import zlib; zlib.decompress(open(sys.argv[1], 'rb').read())"
    assert "MemoryError" in capped(unlimited, stored_bomb).stderr
