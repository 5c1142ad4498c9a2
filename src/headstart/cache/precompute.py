"""Precomputed answers: one worker asks a route's predictable questions ahead of time, and all serve them."""

import asyncio
import logging
import time
from typing import Any

import msgspec

from headstart.cache.exact import CachedAnswer, ExactCache, entry_from
from headstart.cache.files import read_json
from headstart.cache.key import CacheKeys
from headstart.config.route import DEFAULT_SIZE, Precompute
from headstart.config.schema import Config
from headstart.core.errors import CallError, UserError
from headstart.core.handler import collect
from headstart.core.log_once import ONCE
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.core.types import JsonObject
from headstart.datasets import read_prompts
from headstart.wire import apis

log = logging.getLogger(__name__)

PLACEHOLDER = "{question}"
CHECK_SECONDS = 60.0  # how soon a failed call is tried again, or an edit, a purge or a new index is noticed
_AT_ONCE = 4


class Precomputed:
    """Keeps an answer to each of `precompute.questions` fresh, and finds the one for a request."""

    def __init__(
        self, name: str, settings: Precompute, keys: CacheKeys, config: Config, services: Services
    ) -> None:
        self._name, self._settings, self._keys, self._services = name, settings, keys, services
        self._file = config.path(settings.questions)
        self._headers = {header.lower(): value for header, value in settings.headers.items()}
        self._readers = frozenset(settings.keys or ("",))  # "" is a caller without a key
        # When each answer came that could not be stored, so that it is not paid for again before it is due.
        self._unstorable: dict[str, float] = {}
        try:
            self._template = _template(settings, config) | {"model": name, "stream": False}
            self._template.pop("stream_options", None)
            self._questions = read_prompts(self._file)
        except UserError as error:
            raise UserError(f"routes.{name}.precompute: {error}") from error
        # An answer outlives its refresh, so that there is no gap while the next is computed.
        ttl = 2 * settings.refresh + CHECK_SECONDS
        self.answers = services.state.keep(
            "precompute", ttl, lambda: ExactCache(f"precomputed/{name}", ttl, DEFAULT_SIZE, services.store)
        )
        services.tasks.spawn(self._start())

    async def find(self, request: Request) -> CachedAnswer | None:
        if request.caller not in self._readers and "*" not in self._readers:
            return None
        return await self._latest(self._keys.of(request, None))

    async def _refresh(self) -> None:
        try:
            self._questions = await asyncio.to_thread(read_prompts, self._file)
        except UserError as error:
            log.warning("route %s keeps its earlier questions: %s", self._name, error, extra=ONCE)
        waiting = iter({question: number for number, question in enumerate(self._questions, 1)}.items())

        async def work() -> None:
            for question, number in waiting:
                await self._answer_if_due(question, number)
                await asyncio.sleep(0)  # one that is not due awaits nothing, and there may be thousands

        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(work())

    async def _start(self) -> None:
        tasks = self._services.tasks
        if tasks.leads():
            await self._refresh()
        tasks.every(min(self._settings.refresh / 2, CHECK_SECONDS), self._refresh, leader_only=True)

    async def _latest(self, key: str) -> CachedAnswer | None:
        entry = self.answers.in_memory(key)
        if entry is None or self._due(entry.asked):  # another worker may have refreshed it
            return await self.answers.reread(key) or entry
        return entry

    async def _answer_if_due(self, question: str, number: int) -> None:
        calls, body = self._services.calls, _filled(self._template, question)
        request = calls.request(
            self._settings.api, body, purpose="precompute", headers=self._headers, fresh=True
        )
        key, asked = self._keys.of(request, None), time.time()
        known = await self._latest(key)
        if not self._due(max(known.asked if known else 0.0, self._unstorable.get(key, 0.0))):
            return
        try:
            answer = await collect(calls, request)
        except CallError as error:
            log.warning("route %s could not precompute an answer: %s", self._name, error.for_log, extra=ONCE)
            return
        if entry := entry_from(key, asked, request.call, answer, self._services.prices):
            self.answers.put(entry)
        elif request.call.cacheable:
            self._unstorable[key] = asked
            log.warning("route %s: the answer to question %d was cut short or empty", self._name, number)

    def _due(self, asked: float) -> bool:
        return time.time() - asked >= self._settings.refresh


def _template(settings: Precompute, config: Config) -> JsonObject:
    template = settings.template
    if isinstance(template, str):
        template = read_json(config.path(template), JsonObject)
    if template is None:
        layout, asked = apis.client(settings.api).prompt, {"role": "user", "content": PLACEHOLDER}
        return {layout.messages: PLACEHOLDER if layout.plain_input else [asked]}
    if PLACEHOLDER.encode() not in msgspec.json.encode(template):
        raise UserError(f"the template has no {PLACEHOLDER}; write that where the question goes")
    return template


def _filled(value: Any, question: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, question) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, question) for item in value]
    return value.replace(PLACEHOLDER, question) if isinstance(value, str) else value
