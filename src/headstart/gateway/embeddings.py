"""Embeddings go through the router too, so they share its failover, retries, quotas and rescues."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial

import msgspec
from msgspec import structs

from headstart.config.route import Route
from headstart.core.errors import BrokenAnswer, CallError, TimedOut, Unsupported
from headstart.core.events import Frames, Usage
from headstart.core.handler import Answer, AttemptHandler, layer, only
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.core.services import Embedder
from headstart.core.state import LeverState
from headstart.core.types import JsonObject
from headstart.gateway.local_embeddings import embed_locally
from headstart.pipeline import BuildContext
from headstart.prompt.tokens import Estimate
from headstart.providers.catalogue import load_catalogue
from headstart.providers.outgoing import encode_for
from headstart.providers.target import Target
from headstart.providers.upstream import Upstream
from headstart.routing.admission import ConcurrencyLimit
from headstart.routing.backend import Backend
from headstart.routing.balance.conversations import model_of
from headstart.routing.quota import QuotaLimit
from headstart.routing.router import Router
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.sticky import StickyRouting
from headstart.wire.documents import count


class _Reply(msgspec.Struct):
    """Only what the record needs; the vectors are not parsed."""

    data: list[msgspec.Raw]
    usage: JsonObject | None = None


class EmbeddingRoute:
    """A route as it serves embeddings: only the hosts of one model, and no lever that needs a prompt."""

    def __init__(self, route: Route, shared: BuildContext, state: LeverState) -> None:
        targets = [shared.target(name) for name in route.targets + route.fallbacks]
        kept = self.targets = _interchangeable(targets)
        reason = f"it does not give the embeddings of {_embedding_model(kept[0])}"
        self._passed_over = {target.name: reason for target in targets if target not in kept}
        # Asking a chat model for embeddings must not take it out of service for chat.
        stats, spares = shared.stats.for_embeddings(), targets[len(route.targets) :]
        backends = [
            Backend(_without_tiers(target), _handler(target, stats, shared), target in spares)
            for target in kept
        ]
        services = replace(shared.services, state=state)
        self._router = Router(route, backends, StickyRouting(shared.pins), stats, services)

    def __call__(self, request: Request) -> AbstractAsyncContextManager[Answer]:
        request.call.record.passed_over |= self._passed_over
        return self._router(request)


def _interchangeable(targets: Sequence[Target]) -> list[Target]:
    """Two models' vectors cannot be compared, so a route uses only the hosts of its first."""
    able = [t for t in targets if not t.provider.endpoint or load_catalogue()[t.provider.kind].embeddings]
    if not able:
        names = ", ".join(target.name for target in targets)
        raise Unsupported(f'{names} has no embeddings: name an embedding model, or "local"')
    return [target for target in able if _embedding_model(target) == _embedding_model(able[0])]


def _embedding_model(target: Target) -> str:
    """A local target gives the gateway's own vectors, whatever model it runs for chat."""
    return model_of(target) if target.provider.endpoint else f"{target.name} in this gateway"


def _without_tiers(target: Target) -> Target:
    """No API sells embeddings in tiers, so a budget must not think that it bought one."""
    return structs.replace(target, settings=structs.replace(target.settings, tiers={}))


def _handler(target: Target, stats: StatsRegistry, shared: BuildContext) -> AttemptHandler:
    upstream = Upstream(target, shared.transport, shared.locate)
    handler: AttemptHandler = partial(_attempt, upstream, shared.services.embedder)
    if target.settings.max_concurrency and target.provider.endpoint:  # a local engine's slots are for chat
        handler = ConcurrencyLimit(handler, shared.limiter(target))
    return QuotaLimit(handler, target, stats.of(target.name).quota)


@layer
async def _attempt(
    upstream: Upstream, embedder: Embedder, request: Request, attempt: AttemptRecord
) -> AsyncIterator[Answer]:
    try:
        if upstream.target.provider.endpoint:
            batch = await _relayed(upstream, request, attempt)
        else:
            batch = await embed_locally(embedder, request, attempt)
    except (CallError, asyncio.CancelledError) as error:
        if isinstance(error, CallError):
            attempt.fail(error)
        if isinstance(error, TimedOut | asyncio.CancelledError):  # the provider may bill it all the same
            attempt.usage, attempt.estimated = Usage(input_tokens=Estimate(request).likely), True
        raise
    finally:
        attempt.duration_ms = request.call.elapsed_ms() - attempt.started_ms
    attempt.outcome, attempt.status = "ok", 200
    attempt.first_token_ms = attempt.first_visible_ms = attempt.duration_ms
    batch.token = batch.visible = True
    yield only(batch)


async def _relayed(upstream: Upstream, request: Request, attempt: AttemptRecord) -> Frames:
    outgoing = await encode_for(upstream.target, request, "chat", verbatim=True)
    batch = await upstream.unary("/embeddings", request, outgoing, attempt)
    try:
        usage = msgspec.json.decode(batch.raw, type=_Reply).usage
    except (ValueError, RecursionError) as error:
        raise BrokenAnswer("the provider's answer holds no embeddings") from error
    attempt.usage = Usage(input_tokens=count(usage, "prompt_tokens") or count(usage, "total_tokens"))
    return batch
