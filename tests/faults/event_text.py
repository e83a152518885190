"""Read events back from the text that the soak prints."""

import re

from trimtab.sim.drill.script import ALL_EVENTS, Event


def parsed(events):
    for name, inside in re.findall(r"(\w+)\((.*?)\)", events):
        words = inside.split(", ") if inside else []
        known = [{str(value): value for value in values} for values in ALL_EVENTS[name]]
        yield Event(name, tuple(values[word] for values, word in zip(known, words, strict=True)))
