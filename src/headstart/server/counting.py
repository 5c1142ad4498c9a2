"""A Messages prompt's tokens: the provider's own count where one can be had, and an estimate otherwise."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import msgspec

from headstart.config.providers import ModelConfig
from headstart.core.errors import CallError, Unsupported
from headstart.core.events import Batch
from headstart.core.request import Request
from headstart.providers.catalogue import load_catalogue
from headstart.providers.side import exchange
from headstart.providers.upstream import Upstream
from headstart.wire.quirks import Quirks
from headstart.wire.requests import encode, fit

log = logging.getLogger(__name__)

_NO_SUCH_ENDPOINT = (404, 405, 501)


async def count_tokens(request: Request, upstreams: Sequence[Upstream]) -> Batch:
    for upstream in upstreams:
        provider = upstream.target.provider
        if "messages" not in provider.apis or not load_catalogue()[provider.kind].count_tokens:
            continue
        named = request.call.record.route == upstream.target.name
        try:
            return await _relayed(request, upstream, named)
        except CallError as error:
            cannot_count = not provider.kind and error.status in _NO_SUCH_ENDPOINT
            if not cannot_count and (named or not error.retryable):
                raise
            log.debug("%s did not count tokens: %s", upstream.target.name, error.message)
    tokens = await asyncio.to_thread(_estimate, request)
    return Batch("messages", msgspec.json.encode({"input_tokens": tokens}), [], final=True, whole=True)


async def _relayed(request: Request, upstream: Upstream, verbatim: bool) -> Batch:
    target = upstream.target
    # Without the model's limits: a prompt that is too long must still be counted.
    outgoing = encode(
        request, "messages", target.model, target.quirks, ModelConfig(), stream=False, verbatim=verbatim
    )
    answer = await exchange(upstream, "/messages/count_tokens", request, outgoing)
    answer.headers = [*answer.headers, ("x-headstart-target", quote(target.name, safe="/:@"))]
    return answer


def _estimate(request: Request) -> int:
    from headstart.context.tokens import prompt_tokens, text_tokens

    try:
        # As a Chat model would read it: without signatures, and with the whole text of its documents.
        body = fit(request, "chat", Quirks(), ModelConfig()).body
    except Unsupported:
        return prompt_tokens(request)
    tokens = prompt_tokens(replace(request, api="chat", body=body, raw=None, memo={}))
    form = body.get("response_format")
    return tokens + (text_tokens(msgspec.json.encode(form).decode()) if form else 0)
