"""Several workers on one machine. The supervisor holds their sockets, and replaces any that dies."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from socket import socket

import uvloop

from headstart.config.load import load_config
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.gateway import Gateway, Seat
from headstart.server.worker import OnReady, configure_logging, run_worker

log = logging.getLogger(__name__)

BAD_SETTINGS = 78  # EX_CONFIG: starting the worker again would not help
RESTART_PAUSE_SECONDS = 0.5


class Supervisor:
    def __init__(self, config: Config, listeners: Sequence[socket], on_ready: OnReady) -> None:
        self._config, self._listeners = config, listeners
        self._workers = [
            self._start(index, on_ready if index == 0 else _quietly) for index in range(len(listeners))
        ]
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._pass_on(number))
        while not self._stopping:
            wait([worker.sentinel for worker in self._workers])
            time.sleep(RESTART_PAUSE_SECONDS)
            for index, worker in enumerate(self._workers):
                if worker.exitcode == BAD_SETTINGS:
                    self._pass_on(signal.SIGTERM)
                elif worker.exitcode is not None and not self._stopping:
                    log.error("worker %d ended with status %d; starting another", index, worker.exitcode)
                    self._take_up_the_file()
                    self._workers[index] = self._start(index, _quietly)
        for worker in self._workers:
            worker.join()
        if any(worker.exitcode == BAD_SETTINGS for worker in self._workers):
            raise UserError("the workers could not start")

    def _start(self, index: int, on_ready: OnReady) -> BaseProcess:
        arguments = (self._config, self._listeners[index], Seat(index, len(self._listeners)), on_ready)
        # Spawned, since a fork of a process that has used pyqwest hangs.
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=arguments)
        worker.start()
        return worker

    def _pass_on(self, number: int) -> None:
        if number != signal.SIGHUP:
            self._stopping = True
            for listener in self._listeners:
                listener.close()
        for worker in self._workers:
            if worker.pid and worker.exitcode is None:
                os.kill(worker.pid, number)

    def _take_up_the_file(self) -> None:
        """The other workers have reloaded it since we read it."""
        try:
            self._config = (
                load_config(self._config.path(self._config.file)) if self._config.file else self._config
            )
        except UserError as error:
            log.error(
                "the new worker starts with the last good configuration that the supervisor read: %s", error
            )


def _work(config: Config, listener: socket, seat: Seat, on_ready: OnReady) -> None:
    configure_logging()
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    try:
        uvloop.run(run_worker(config, listener, seat, on_ready))
    except UserError as error:
        log.error("%s", error)
        sys.exit(BAD_SETTINGS)


def _stop_when_orphaned() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        signal.raise_signal(signal.SIGKILL)


async def _quietly(gateway: Gateway) -> None:
    """Only the first worker announces the gateway."""
