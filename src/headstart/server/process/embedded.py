"""Runs the gateway inside another Python program, for `headstart.serve`."""

import asyncio
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Self

import uvloop

from headstart.gateway import WorkerId
from headstart.server.process.sockets import bind, url_of
from headstart.server.process.worker import load, serving


class EmbeddedGateway:
    """A gateway that serves for the length of a `with` or `async with` block.

    It has a thread and an event loop of its own, so a blocking client can call it from anywhere. The
    program's signals, logging and limits are left as they are.
    """

    def __init__(self, config: Path | None, port: int) -> None:
        self._config, self._port = config, port
        self._thread: threading.Thread | None = None
        self._url: str | None = None

    @property
    def url(self) -> str:
        """The origin, such as http://127.0.0.1:8787."""
        if self._url is None:
            raise AttributeError("it has not started: write `with headstart.serve() as gateway:`")
        return self._url

    def __enter__(self) -> Self:
        self._start()
        try:
            self._started.result()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Let the calls in flight finish, and write their records."""
        self._stop()
        self._ended.result()

    async def __aenter__(self) -> Self:
        self._start()
        try:
            await asyncio.to_thread(self._started.result)
        except BaseException:
            await asyncio.to_thread(self._stop)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _start(self) -> None:
        if self._thread and self._thread.is_alive():
            raise RuntimeError("this gateway is running; call headstart.serve() again for another")
        self._started, self._stopping, self._ended = Future[None](), Future[None](), Future[None]()
        self._thread = threading.Thread(target=self._run, name="headstart", daemon=True)
        self._thread.start()

    def _stop(self) -> None:
        assert self._thread
        if not self._stopping.done():  # a notebook's cell may run twice
            self._stopping.set_result(None)
        self._thread.join()

    def _run(self) -> None:
        try:
            uvloop.run(self._serve())
        except BaseException as error:  # noqa: BLE001 (it is raised again in the caller's thread)
            (self._ended if self._started.done() else self._started).set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self) -> None:
        loaded = load(self._config)
        [listener] = bind(loaded.config.server.host, self._port)
        with listener:
            self._url = url_of(listener)
            async with serving(loaded, listener, WorkerId()):
                self._started.set_result(None)
                await asyncio.wrap_future(self._stopping)
