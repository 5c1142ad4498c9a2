"""A provider's endpoints that take one JSON document and give one: token counts and embeddings."""

from headstart.core.events import Batch
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.providers.redact import Redactor
from headstart.providers.upstream import Upstream, refusal, relayed_headers
from headstart.providers.watchdog import Watchdog
from headstart.wire.requests import Outgoing


async def exchange(
    upstream: Upstream, path: str, request: Request, outgoing: Outgoing, attempt: AttemptRecord | None = None
) -> Batch:
    """The provider's reply as it came, less its key. Any other status than a 2xx is raised."""
    call, endpoint = request.call, await upstream.endpoint()
    redactor, watchdog = Redactor(endpoint.key), Watchdog(call.clock, call.deadline)
    response = None
    try:
        with watchdog:
            response = await upstream.post(endpoint, path, outgoing.headers, outgoing.body)
            if attempt:
                attempt.status, attempt.connect_ms = response.status, response.connect_ms
                attempt.headers_ms = call.elapsed_ms() - attempt.started_ms
            if response.status >= 300:
                raise await refusal(request.api, response, redactor)
            body = redactor.whole(await response.read_all())
    except BaseException:
        if response:
            response.close()
        raise
    finally:
        watchdog.stop()
    response.release()
    return Batch(request.api, body, [], final=True, whole=True, headers=relayed_headers(response, redactor))
