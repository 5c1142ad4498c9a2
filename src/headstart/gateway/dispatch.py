"""Where every call begins, a client's or the gateway's own: it gets its record, options and route."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from random import Random

from headstart.config.values import Duration
from headstart.core.errors import BadRequest, CallError, UnknownModel
from headstart.core.handler import Answer, Handler
from headstart.core.record import CallRecord
from headstart.core.request import Call, CallOptions, Request
from headstart.core.types import Api, Clock, JsonObject
from headstart.gateway.overload import LoadShedder
from headstart.gateway.routes import Routes
from headstart.ledger.rollup import label
from headstart.pipeline import run_call


class Dispatcher:
    """Begins calls and sends them down their routes. Implements `Calls` for one configuration."""

    routes: Routes  # set once they are built, which takes this object

    def __init__(self, clock: Clock, shedder: LoadShedder | None = None) -> None:
        self._clock, self._shedder = clock, shedder
        self._random = Random()  # an id is no secret

    def route_for(self, model: str) -> str:
        return self.routes.name_for(model)

    def request(
        self,
        api: Api,
        body: JsonObject,
        *,
        purpose: str,
        caller: str = "",
        parent: str | None = None,
        headers: Mapping[str, str] | None = None,
        background: bool = True,
        fresh: bool = False,
        measured: bool = False,
        arrived: float | None = None,
        embeds: bool = False,
    ) -> Request:
        now, route = time.time(), self.routes.name_for(body["model"])
        stream = bool(body.get("stream")) and not embeds
        record = CallRecord(
            id=self._new_id(now),
            time=now,
            api="embeddings" if embeds else api,
            route=route,
            stream=stream,
            caller=caller,
            background=background,
            purpose=purpose,
            parent=parent,
        )
        if headers:
            note_headers(record, headers)
        direct, internal, nested = route not in self.routes.named, bool(purpose), parent is not None
        limits = own_budget(headers[BUDGET_HEADER]) if headers and BUDGET_HEADER in headers else ()
        options = CallOptions(
            route, direct, caller, background, internal, nested, fresh, measured, record.session, *limits
        )
        call = Call(record, self._clock, self._clock() if arrived is None else arrived, options)
        call.embeds = embeds
        return Request(api, body, call, headers or {}, stream)

    def refused(
        self, api: str, model: str, error: CallError, caller: str, headers: Mapping[str, str]
    ) -> Call:
        """A finished call for a request that `request` would not take. An unknown model names its route."""
        now, route = time.time(), label(model)
        with suppress(UnknownModel):
            route = self.routes.name_for(model)
        record = CallRecord(id=self._new_id(now), time=now, api=api, route=route, caller=caller)
        record.outcome, record.status, record.error = "error", error.status, error.brief
        note_headers(record, headers)
        return Call(record, self._clock, self._clock())

    def _new_id(self, now: float) -> str:
        return f"{int(now * 1000):012x}{self._random.getrandbits(64):016x}"  # in order: inserts stay cheap

    def __call__(self, request: Request) -> AbstractAsyncContextManager[Answer]:
        call, routes = request.call, self.routes
        return self.through(routes.embed if call.embeds else routes.handler(call.options.route), request)

    def through(self, handler: Handler, request: Request) -> AbstractAsyncContextManager[Answer]:
        """Run any handler under the caller's limits, and record the call."""
        if request.call.options.background and self._shedder and self._shedder.refuses_background:
            raise self._shedder.refusal(background=True)
        routes = self.routes
        return run_call(handler, request, lambda: routes.reach(request.call), routes.shared)


BUDGET_HEADER = "x-headstart-budget"
_SESSION_HEADERS = ("x-headstart-session", "x-claude-code-session-id", "session-id", "x-session-id")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_PHASE = re.compile(r"\s*([\w.-]{1,40})\s*;(?:.*;)?\s*dur=(\d{1,9}(?:\.\d+)?)\s*(?:;|$)", re.ASCII)
MAX_PHASES = 16
MAX_SESSION_LENGTH = 200


def own_budget(written: str) -> tuple[float | None, float | None]:
    """The seconds to the first token and to the last in a header such as `ttft=300ms, total=5s`."""
    limits: dict[str, float] = {}
    for part in written.lower().split(","):
        name, _, value = part.partition("=")
        with suppress(ValueError):
            if name.strip() in ("ttft", "total") and 0 < (seconds := Duration.parse(value)) < math.inf:
                limits[name.strip()] = float(seconds)
                continue
        raise BadRequest(
            f"{BUDGET_HEADER}: write times above zero, as in `ttft=300ms, total=5s`, not {part[:40]!r}"
        )
    return limits.get("ttft"), limits.get("total")


def note_headers(record: CallRecord, headers: Mapping[str, str]) -> None:
    """Copy into the record the session, trace and phases that the client's headers name."""
    for name in _SESSION_HEADERS:
        if name in headers:
            record.session = headers[name][:MAX_SESSION_LENGTH].encode(errors="replace").decode()
            break
    if "traceparent" in headers and (trace := _TRACEPARENT.match(headers["traceparent"])):
        record.traceparent = trace[0]
    if "x-headstart-phases" in headers:  # in Server-Timing's syntax; measuring must never fail a call
        written = headers["x-headstart-phases"].split(",")[:MAX_PHASES]
        record.app_phases = {phase[1]: float(phase[2]) for phase in map(_PHASE.match, written) if phase}
