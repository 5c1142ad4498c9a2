"""Works out the dashboard's overviews, the long ones in a process of their own.

A thread shares the interpreter's lock with the event loop, which then waits at every chunk of every stream.
"""

import asyncio
import gc
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from subprocess import Popen

import msgspec
from msgspec import Struct

from headstart.config.schema import Config
from headstart.ledger.database import DatabaseUnavailable
from headstart.ledger.history import History, open_history

IDLE_SECONDS = 150  # longer than an open dashboard's pause between reloads


class Question(Struct, kw_only=True):
    config: Config
    window: float
    route: str | None
    utc_offset: int
    trouble: str | None  # why new records cannot be written just now

    def answer(self, history: History) -> bytes:
        from headstart.insight.overview import overview

        now, config = time.time(), self.config
        view = overview(
            history, config, now=now, window=self.window, route=self.route, utc_offset=self.utc_offset
        )
        return msgspec.json.encode({**msgspec.structs.asdict(view), "trouble": self.trouble})


class Analyst:
    """Its process starts at the first question, and ends when they stop coming or the gateway is gone."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "analyst")
        self._process: _Process | None = None
        self._dismissal: asyncio.TimerHandle | None = None

    async def answer(self, question: Question) -> bytes:
        loop = asyncio.get_running_loop()
        if self._process is None or not self._process.alive:
            self._process = _Process()
        self._call_off_dismissal()
        try:
            return await loop.run_in_executor(self._thread, self._process.ask, question)
        finally:
            self._call_off_dismissal()
            self._dismissal = loop.call_later(IDLE_SECONDS, self.dismiss)

    def dismiss(self) -> None:
        self._call_off_dismissal()
        if self._process:
            self._process.kill()
            self._thread.submit(self._process.reap)
            self._process = None

    def _call_off_dismissal(self) -> None:
        if self._dismissal:
            self._dismissal.cancel()


class _Process:
    def __init__(self) -> None:
        self._line, theirs = Pipe()
        with theirs:
            self._child = Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # numpy would start a thread for each core
                process_group=0,  # out of the reach of Ctrl-C
            )

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, question: Question) -> bytes:
        try:
            self._line.send(question)
            answer: bytes | DatabaseUnavailable = self._line.recv()
        except (EOFError, OSError) as error:
            raise DatabaseUnavailable("the process that reads them has ended") from error
        if isinstance(answer, DatabaseUnavailable):
            raise answer
        return answer

    def kill(self) -> None:
        self._child.kill()

    def reap(self) -> None:
        self._child.wait()
        self._line.close()


def serve() -> None:
    line = Connection(sys.stdin.fileno())
    gc.disable()  # collect between answers, when nobody is waiting
    with suppress(EOFError, ConnectionError):  # the gateway has gone
        while True:
            question: Question = line.recv()
            try:
                with open_history(question.config) as history:
                    line.send(question.answer(history))
            except DatabaseUnavailable as error:
                line.send(error)
            gc.collect()
