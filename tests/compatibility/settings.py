"""One rule for options, stack parameters and the fleet file's keys: what was accepted is accepted still.

An entry's detail is a JSON object of these facts, each of which may be absent.

    required     It must be given.
    is           Its type, which must stay the same.
    takes        The forms in which it may be given. More may be added.
    choices      The only values allowed. More may be added, or the restriction dropped.
    least, most  The bounds of a number, which may be widened or dropped.
"""

import json
import math
import re


def detail(facts):
    stated = {key: value for key, value in facts.items() if value is not None and value is not False}
    return json.dumps(stated) if stated else ""


def broken(released, today):
    problems = [f"{name}: is gone" for name in released if name not in today]
    for name, text in today.items():
        now = json.loads(text or "{}")
        if name in released:
            problems += [f"{name}: {each}" for each in _narrowed(json.loads(released[name] or "{}"), now)]
        elif now.get("required") and not _is_in_something_new(name, released, today):
            problems.append(f"{name}: is new, and required")
    return problems


def _is_in_something_new(name, released, today):
    """A new command may require an argument, and a new section may require a key."""
    parent = re.sub(r"[ .]?[^ .]+$", "", name)
    return parent in today and parent not in released


def _narrowed(was, now):
    if now.get("required") and not was.get("required"):
        yield "is now required"
    if was.get("is") != now.get("is"):
        yield f"was {was.get('is')} and is {now.get('is')}"
    if lost := [each for each in was.get("takes", ()) if each not in now.get("takes", ())]:
        yield f"no longer takes {lost}"
    if "choices" in now and "choices" not in was:
        yield f"now allows only {now['choices']}"
    elif "choices" in now and (lost := [each for each in was["choices"] if each not in now["choices"]]):
        yield f"no longer allows {lost}"
    if now.get("least", -math.inf) > was.get("least", -math.inf):
        yield f"must now be at least {now['least']}"
    if now.get("most", math.inf) < was.get("most", math.inf):
        yield f"must now be at most {now['most']}"
