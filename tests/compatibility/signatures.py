"""Parameters written as text, like `(fleet, count=..., *, force=...)`, and whether old calls still bind."""

import ast
import inspect
from inspect import Parameter

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def written(function, skip_self=False):
    parameters = list(inspect.signature(function).parameters.values())[skip_self:]
    bare = [_parameter(each.name, each.kind, each.default is not each.empty) for each in parameters]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def broken_calls(released, today):
    """Yields each way in which a call that fitted `released` would fail, or mean something else, `today`."""
    old, new = parsed(released), parsed(today)
    old_places, new_places = ([each for each in side if each.kind in _BY_POSITION] for side in (old, new))
    by_name = {each.name: each for each in new if each.kind in _BY_NAME}
    kinds, always_given = {each.kind for each in new}, set()
    for place, was in enumerate(old):
        at_place = new_places[place] if place < len(new_places) else None
        if not _still_taken(was, at_place, by_name.get(was.name), kinds):
            yield f"`{was.name}` is no longer taken as it was"
        if was.kind is Parameter.VAR_POSITIONAL and len(new_places) > len(old_places):
            yield f"`{new_places[-1].name}` takes an argument that went to `*{was.name}`"
        if _is_required(was):
            always_given.add(at_place.name if at_place and was.kind in _BY_POSITION else was.name)
    yield from (
        f"`{now.name}` is now required" for now in new if _is_required(now) and now.name not in always_given
    )


def _still_taken(was, at_place, named, kinds):
    any_place, any_name = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
    match was.kind:
        case Parameter.POSITIONAL_ONLY:
            return at_place or any_place
        case Parameter.POSITIONAL_OR_KEYWORD:
            return at_place is named and (named or (any_place and any_name))
        case Parameter.KEYWORD_ONLY:
            return named or any_name
    return was.kind in kinds


def _is_required(parameter):
    return parameter.default is parameter.empty and parameter.kind in (*_BY_POSITION, *_BY_NAME)


def _parameter(name, kind, optional=False):
    return Parameter(name, kind, default=... if optional else Parameter.empty)


def parsed(text):
    given = ast.parse(f"def function{text}: ...").body[0].args
    places = [(each.arg, Parameter.POSITIONAL_ONLY) for each in given.posonlyargs]
    places += [(each.arg, Parameter.POSITIONAL_OR_KEYWORD) for each in given.args]
    first_optional = len(places) - len(given.defaults)
    return [
        *(_parameter(*each, optional=place >= first_optional) for place, each in enumerate(places)),
        *([_parameter(given.vararg.arg, Parameter.VAR_POSITIONAL)] if given.vararg else []),
        *(
            _parameter(each.arg, Parameter.KEYWORD_ONLY, optional=default is not None)
            for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
        ),
        *([_parameter(given.kwarg.arg, Parameter.VAR_KEYWORD)] if given.kwarg else []),
    ]
