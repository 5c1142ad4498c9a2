"""Works out the dashboard's long overviews, and its advice, in a process of their own.

A thread shares the interpreter's lock with the event loop, which then waits at every chunk of every stream.
"""

import asyncio
import gc
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from subprocess import Popen
from typing import TypeAlias

import msgspec
from msgspec import Struct

from headstart.config.schema import Config
from headstart.core.errors import DatabaseUnavailable
from headstart.ledger.queries import History, open_history

IDLE_SECONDS = 150  # longer than an open dashboard's pause between reloads


class OverviewQuery(Struct, kw_only=True):
    """Which overview the dashboard asks for. It can be pickled, to run in the other process."""

    config: Config
    window: float
    route: str | None
    utc_offset: int
    trouble: str | None  # why new records cannot be written just now

    def run(self, history: History) -> bytes:
        """The overview, as JSON."""
        from headstart.insight.reports.overview import overview

        view = overview(history, self.config, time.time(), self.window, self.route, self.utc_offset)
        view.trouble = self.trouble
        return msgspec.json.encode(view)


class AdviceQuery(Struct, kw_only=True):
    """Which route the dashboard wants quotes and advice for."""

    config: Config
    window: float
    route: str | None

    def run(self, history: History) -> bytes:
        """What `advise --json` prints."""
        from headstart.insight.advice.advisor import advise

        return msgspec.json.encode(advise(history, self.config, time.time() - self.window, only=self.route))


Query: TypeAlias = OverviewQuery | AdviceQuery


class OverviewProcess:
    """Runs queries in a child process, which starts at the first and ends when they stop coming."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "overview")
        self._child: _Child | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def run(self, query: Query) -> bytes:
        loop = asyncio.get_running_loop()
        if self._child is None or not self._child.alive:
            self._child = _Child()
        self._cancel_idle_timer()
        try:
            return await loop.run_in_executor(self._thread, self._child.run, query)
        finally:
            self._cancel_idle_timer()
            self._idle_timer = loop.call_later(IDLE_SECONDS, self.stop)

    def stop(self) -> None:
        self._cancel_idle_timer()
        if self._child:
            self._child.kill()
            self._thread.submit(self._child.reap)
            self._child = None

    def _cancel_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()


class _Child:
    def __init__(self) -> None:
        self._pipe, childs_end = Pipe()
        with childs_end:
            self._process = Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=childs_end.fileno(),
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # numpy would start a thread for each core
                process_group=0,  # out of the reach of Ctrl-C
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, query: Query) -> bytes:
        try:
            self._pipe.send(query)
            answer: bytes | Exception = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise DatabaseUnavailable("the process that reads them has ended") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def kill(self) -> None:
        self._process.kill()

    def reap(self) -> None:
        self._process.wait()
        self._pipe.close()


def serve() -> None:
    """The child's main loop."""
    pipe = Connection(sys.stdin.fileno())
    gc.disable()  # collect between answers, when nobody is waiting
    with suppress(EOFError, ConnectionError):  # the gateway has gone
        while True:
            query: Query = pipe.recv()
            try:
                with open_history(query.config) as history:
                    pipe.send(query.run(history))
            except DatabaseUnavailable as error:
                pipe.send(error)
            except Exception:  # noqa: BLE001 (the gateway logs it; here it would be printed as plain text)
                pipe.send(RuntimeError(traceback.format_exc()))
            gc.collect()
