"""Every AWS call that a handler makes in this process, held against its function's role."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context

import requests
from botocore.client import BaseClient

from tests.rights.implied import requests_of
from tests.rights.policy import Request, allows, arn, roles, short_name
from trimtab.local.shims.functions import Functions
from trimtab.local.shims.patching import around

_function = ContextVar("function", default=None)
_MANAGED_PROMETHEUS = re.compile(r"https://aps-workspaces\.([\w-]+)\.[^/]+/workspaces/([\w-]+)/api/v1/query")


class Recording:
    def __init__(self):
        self.requests = defaultdict(list)  # by function
        self._unread = []

    def problems(self, given=None):
        """`given` takes the place of the template's roles."""
        denied = (
            f"{function} may not {request.action} on {request.resource} given {request.context}"
            for function, made in self.requests.items()
            for request in made
            if not allows((given or roles())[function], request)
        )
        return sorted({*denied, *self._unread})

    def call(self, original, client, operation, params):
        if function := _function.get():
            try:
                # In an empty context, so that its own look-ups are not the function's.
                found, known = Context().run(requests_of, client, operation, params), self.requests[function]
                known.extend([each for each in found if each not in known])
            except Exception as error:  # raised here, the handler might swallow it
                self._unread.append(f"{function} called {operation}, which was not checked: {error!r}")
        return original(client, operation, params)

    def send(self, original, session, request, **options):
        """Managed Prometheus is the one service that is not reached through botocore."""
        if (function := _function.get()) and (found := _MANAGED_PROMETHEUS.match(request.url)):
            workspace = arn("aps", f"workspace/{found[2]}", region=found[1])
            self.requests[function].append(Request("aps:QueryMetrics", workspace))
        return original(session, request, **options)


@contextmanager
def recording(made=None):
    made = made or Recording()
    with (
        around(Functions, "invoke", _as_function),
        around(ThreadPoolExecutor, "submit", _in_this_context),
        around(BaseClient, "_make_api_call", made.call),
        around(requests.Session, "send", made.send),
    ):
        yield made


@contextmanager
def acting_as(role):
    token = _function.set(role)
    try:
        yield
    finally:
        _function.reset(token)


def _as_function(original, functions, name, event):
    with acting_as(short_name(name)):
        return original(functions, name, event)


def _in_this_context(original, pool, work, *args, **kwargs):
    return original(pool, copy_context().run, work, *args, **kwargs)
