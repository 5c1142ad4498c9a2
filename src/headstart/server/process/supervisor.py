"""Runs several worker processes on one machine."""

import logging
import multiprocessing
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from socket import socket

import uvloop

from headstart.core.errors import UserError
from headstart.gateway import Gateway, WorkerId
from headstart.server.logs import configure_logging
from headstart.server.process.worker import Loaded, OnReady, run_worker

log = logging.getLogger(__name__)

BAD_SETTINGS = 78  # EX_CONFIG: starting the worker again would not help
RESTART_PAUSE_SECONDS = 0.5
LOOK_SECONDS = 0.1  # a signal's handler only takes note, since it may run while a worker is being started


class WorkerPool:
    """Holds the workers' sockets, passes signals on, and replaces any worker that dies."""

    def __init__(self, loaded: Loaded, listeners: Sequence[socket], on_ready: OnReady) -> None:
        self._loaded, self._listeners = loaded, listeners
        self._run = secrets.token_hex(8)  # a process id would repeat in a container
        self._sockets = tempfile.TemporaryDirectory(prefix="headstart-")  # private, and with a short path
        self._workers = [
            self._start(index, on_ready if index == 0 else _quietly) for index in range(len(listeners))
        ]
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop())
        signal.signal(signal.SIGHUP, lambda *_: self._tell_workers(signal.SIGHUP))
        while not self._stopping:
            wait([worker.sentinel for worker in self._workers], LOOK_SECONDS)
            self._replace_the_dead()
        for listener in self._listeners:
            listener.close()
        self._tell_workers(signal.SIGTERM)
        for worker in self._workers:
            worker.join()
        self._sockets.cleanup()
        if any(worker.exitcode == BAD_SETTINGS for worker in self._workers):
            raise UserError("the workers could not start")

    def _replace_the_dead(self) -> None:
        for index, worker in enumerate(self._workers):
            if worker.exitcode == BAD_SETTINGS:
                self._stop()
            elif worker.exitcode is not None and not self._stopping:
                log.error("worker %d ended with status %d; starting another", index, worker.exitcode)
                time.sleep(RESTART_PAUSE_SECONDS)
                self._workers[index] = self._start(index, _quietly)

    def _start(self, index: int, on_ready: OnReady) -> BaseProcess:
        worker_id = WorkerId(index, len(self._listeners), self._run, self._sockets.name)
        arguments = (self._loaded, self._listeners[index], worker_id, on_ready)
        # Spawned, since a fork of a process that has threads may hang.
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=arguments)
        worker.start()
        return worker

    def _stop(self) -> None:
        self._stopping = True

    def _tell_workers(self, number: int) -> None:
        for worker in self._workers:
            if worker.pid and worker.exitcode is None:
                os.kill(worker.pid, number)


def _work(loaded: Loaded, listener: socket, worker_id: WorkerId, on_ready: OnReady) -> None:
    configure_logging(loaded.config.server)
    threading.Thread(target=_stop_when_orphaned, args=[worker_id.folder], daemon=True).start()
    try:
        uvloop.run(run_worker(loaded, listener, worker_id, on_ready))
    except UserError as error:
        log.error("%s", error)
        sys.exit(BAD_SETTINGS)
    except Exception:  # multiprocessing would print it as plain text
        log.exception("worker %d failed", worker_id.index)
        sys.exit(1)


def _stop_when_orphaned(sockets: str) -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        shutil.rmtree(sockets, ignore_errors=True)  # it was killed; another worker may be here first
        signal.raise_signal(signal.SIGKILL)


async def _quietly(gateway: Gateway) -> None:
    """Only the first worker announces the gateway."""
