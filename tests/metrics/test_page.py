import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import Metric, exposition, parser
from prometheus_client.openmetrics import exposition as open_exposition
from prometheus_client.openmetrics import parser as open_parser

from trimtab.metrics.page import MAX_SERIES, cut_page, metric_names

NAMES = ["a", "ab", "a_b", "b_a", "a_total"]


def fast(text, names):
    page = cut_page(text.encode(), frozenset(names))
    assert not page.faults
    return {
        (name, frozenset(labels.items())): repr(value)
        for name, series in page.series.items()
        for labels, value in series
    }


def full(text, library):
    return {
        (sample.name, frozenset(sample.labels.items())): repr(float(sample.value))
        for family in library.text_string_to_metric_families(text)
        for sample in family.samples
    }


awkward = st.lists(st.sampled_from([*'a"\\\n{},=# é\t', "\na 1", '"a"', " # {"]), max_size=5).map("".join)
samples = st.lists(
    st.tuples(
        st.dictionaries(st.sampled_from(["a", "x", "y"]), awkward),
        st.floats(),
        st.none() | st.integers(0, 99),
    ),
    max_size=3,
    unique_by=lambda sample: frozenset(sample[0].items()),
)


@given(st.dictionaries(st.sampled_from(NAMES), samples), st.sets(st.sampled_from(NAMES), min_size=1), awkward)
def test_the_fast_path_agrees_with_the_full_parser(families, wanted, help_text):
    class Registry:
        def collect(self):
            for name, series in families.items():
                family = Metric(name, help_text, "gauge")
                for labels, value, timestamp in series:
                    family.add_sample(name, labels, value, timestamp)
                yield family

    for writer, reader in ((exposition, parser), (open_exposition, open_parser)):
        text = writer.generate_latest(Registry()).decode()
        expected = {key: value for key, value in full(text, reader).items() if key[0] in wanted}
        assert fast(text, wanted) == expected


def test_it_agrees_on_real_pages_and_the_openmetrics_cases(shared):
    pages = [(path, parser) for path in (shared / "data/metrics").iterdir()]
    pages += [(path, open_parser) for path in (shared / "data/openmetrics").iterdir()]
    assert len(pages) > 40
    for path, library in pages:
        text = path.read_bytes().decode()
        expected = full(text, library)
        # The text parser adds _total to counters that lack it; we go by the page's spelling.
        on_page = metric_names(text.encode())
        expected = {
            (name if name in on_page else name.removesuffix("_total"), labels): value
            for (name, labels), value in expected.items()
        }
        names, found = sorted({name for name, _ in expected}), {}
        for at in range(0, len(names), 100):
            found |= fast(text, names[at : at + 100])
        assert found.keys() == expected.keys(), path.name
        # Of points within one nanosecond, the library keeps the first and we keep the last.
        assert found == expected or path.name.startswith("duplicate_timestamps"), path.name


def test_a_series_given_at_several_times_counts_once_at_its_newest():
    assert fast("a 1 10\na 2 20\n# EOF", ["a"]) == {("a", frozenset()): "2.0"}


@pytest.mark.parametrize(
    "line",
    [
        '  a {x="1"}\t7\r\n',
        '{"a",x="1"} 7',
        'a{x="1",} 7 123',
        'a{x="1"} 7\t123',
        'a{x="1"}  7 ',
        'a{x="1"} 7 # {id="}"} 1',
    ],
)
def test_every_legal_spelling_of_a_sample_is_read(line):
    assert fast(line, ["a"]) == {("a", frozenset({("x", "1")})): "7.0"}


@pytest.mark.parametrize(
    "line", [b"a", b"a x", b"a 1_0", b'a{x="1"} 1_0', b'a{x="1} 2', b"a{x=1} 2", b'a{x="\xff"} 1']
)
def test_a_bad_line_spoils_only_its_own_metric(line):
    page = cut_page(line + b"\nb 1\n\xff junk", frozenset("ab"))
    assert set(page.faults) == {"a"}
    assert page.series["b"][0].value == 1


def test_too_many_series_are_refused_and_not_undercounted():
    assert "a" in cut_page(b"a 1\n" * (MAX_SERIES + 1), frozenset("a")).faults
