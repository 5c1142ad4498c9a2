"""Runs a command's work so that it cleans up when it is told to stop, as it does on Ctrl-C."""

import asyncio
import signal
import sys
import threading
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def until_stopped(work: Awaitable[T]) -> T:
    """SIGTERM or SIGHUP cancels the work, which removes its folders and engines, and then takes effect."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    received: list[int] = []

    def stop(number: int) -> None:
        if task and not received:  # a second signal must not cut the cleaning short
            task.cancel()
        received.append(number)

    # Only the main thread gets signals, and `nohup` asks for one to be ignored.
    wanted = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    numbers = [number for number in wanted if signal.getsignal(number) is signal.SIG_DFL]
    for number in numbers:
        loop.add_signal_handler(number, stop, number)
    try:
        return await work
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
        if received:
            signal.raise_signal(received[0])  # an exit would wait for threads, such as a download's
            sys.exit(128 + received[0])  # a container's first process outlives that
