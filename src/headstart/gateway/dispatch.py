"""Where every call begins, be it a client's or the gateway's own."""

import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from random import Random

from headstart.access.limits import Limits, Reach
from headstart.core.handler import Answer, Handler
from headstart.core.record import CallRecord
from headstart.core.request import Call, Request
from headstart.core.types import Api, Clock, JsonObject
from headstart.gateway.headers import note_headers
from headstart.gateway.recording import Recorder
from headstart.gateway.routes import Routes


class Dispatcher:
    """Implements `Calls` for one configuration."""

    routes: Routes  # set once they are built, which takes this object

    def __init__(self, clock: Clock, recorder: Recorder, limits: Limits) -> None:
        self._clock, self._recorder, self._limits = clock, recorder, limits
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
        arrived: float | None = None,
    ) -> Request:
        now, stream = time.time(), bool(body.get("stream"))
        record = CallRecord(
            id=f"{int(now * 1000):012x}{self._random.getrandbits(64):016x}",  # in order: inserts stay cheap
            time=now,
            api=api,
            route=self.routes.name_for(body["model"]),
            stream=stream,
            caller=caller,
            background=background,
            purpose=purpose,
            parent=parent,
        )
        if headers:
            note_headers(record, headers)
        call = Call(record, self._clock, self._clock() if arrived is None else arrived)
        return Request(api, body, call, headers or {}, stream)

    def __call__(self, request: Request) -> AbstractAsyncContextManager[Answer]:
        return self.through(self.routes.handler(request.call.record.route), request)

    def through(
        self, handler: Handler, request: Request, reach: Reach | None = None
    ) -> AbstractAsyncContextManager[Answer]:
        """Run any handler under the caller's limits, and record the call."""
        if request.caller:
            route = request.call.record.route
            handler = partial(self._limits.within, handler, lambda: reach or self.routes.reach(route))
        return self._recorder(handler, request)
