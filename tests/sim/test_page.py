import re
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

from trimtab.sim.backtest.page import render_page, timeline_svg, tradeoff_svg
from trimtab.sim.backtest.page.timeline import MAX_COLUMNS, thinned
from trimtab.sim.backtest.page.tradeoff import place_labels
from trimtab.sim.backtest.results import Outcome, Results

OURS = Outcome("trimtab", "ours", 10, 25, 0.004, 3, capacity=(8, 8, None, 16), lateness=(0, 0.1, None, 0))
PEER = Outcome("HPA", "peer", 20, 50, 0.2, 9, capacity=(8, 32, None, 32))
REAL = Outcome("what ran", "actual", 30, 75, None, None, billed=(3, 3, None, 3))
RESULTS = Results(
    fleet="chat",
    trace="week.csv",
    requests=1000,
    start=0,
    end=400,
    scored_from=0,
    slots=8,
    max_queued=0.01,
    full_wait_s=5,
    policies={each.name: each for each in (OURS, PEER, REAL)},
    times=(0, 100, 200, 300),
    demand=(4, 9, None, 12),
    gaps=((200, 300),),
)


def elements(drawing, tag):
    return ElementTree.fromstring(drawing).findall(f"{{*}}{tag}")


def test_the_page_stands_alone_and_says_what_it_is():
    page = render_page(RESULTS)
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", page)
    assert "This is a simulation" in page
    assert "re-implementations" in page
    assert page.count('type="radio"') == page.count("<figure") == 3
    assert re.findall(r'class="miss">. ([^<]*)', page) == ["20.00%"]


def test_a_users_text_stays_text():
    words = '<b>"$rows&\0'
    named = replace(OURS, name=words, setting=words)
    results = replace(
        RESULTS, fleet=words, trace=words, notes=(words,), assumptions={words: words}, policies={words: named}
    )
    assert "<b>" not in render_page(results)
    for drawing in (tradeoff_svg(results), timeline_svg(results, words)):
        assert any(words[:-1] in text.text for text in elements(drawing, "text"))


def test_points_lie_by_cost_and_on_their_side_of_the_objective():
    drawing = tradeoff_svg(RESULTS)
    ours, peer = ((float(dot.get("cx")), float(dot.get("cy"))) for dot in elements(drawing, "circle"))
    (within,) = elements(drawing, "rect")
    assert ours[0] < float(within.get("x")) + float(within.get("width")) < peer[0]
    assert ours[1] > peer[1]


def test_labels_of_one_crowded_spot_do_not_overlap():
    boxes = place_labels([(100, 390)] * 20, ["scale_down.window=15m"] * 20)
    assert all(boxes)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_gap_is_shaded_and_breaks_the_line():
    drawing = timeline_svg(RESULTS)
    (gap,) = (rect for rect in elements(drawing, "rect") if rect[0].text == "No data for 1m40s")
    (line,) = (path.get("d") for path in elements(drawing, "path") if path.get("fill") == "none")
    assert f"H{gap.get('x')}M{float(gap.get('x')) + float(gap.get('width'))} " in line


def test_thinning_keeps_a_spike_of_one_point():
    values = [1.0] * 40_000
    values[12_345] = 99.0
    assert (len(thinned(values)), max(thinned(values))) == (MAX_COLUMNS, 99)


def test_results_with_no_series_and_no_cost_still_make_a_page():
    bare = Outcome("trimtab", "ours", 0, 0, 0, 0)
    page = render_page(replace(RESULTS, policies={"trimtab": bare}, demand=(), times=(), max_queued=None))
    assert "<circle" in page
    assert "<figure" not in page
