"""What a request's headers say about its call."""

import re
from collections.abc import Mapping

from headstart.core.record import CallRecord

_SESSION_HEADERS = ("x-headstart-session", "x-claude-code-session-id", "session-id", "x-session-id")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_PHASE = re.compile(r"\s*([\w.-]{1,40})\s*;(?:.*;)?\s*dur=(\d{1,9}(?:\.\d+)?)\s*(?:;|$)", re.ASCII)
MAX_PHASES = 16
MAX_SESSION_LENGTH = 200


def note_headers(record: CallRecord, headers: Mapping[str, str]) -> None:
    for name in _SESSION_HEADERS:
        if name in headers:
            record.session = headers[name][:MAX_SESSION_LENGTH].encode(errors="replace").decode()
            break
    if "traceparent" in headers and (trace := _TRACEPARENT.match(headers["traceparent"])):
        record.traceparent = trace[0]
    if "x-headstart-phases" in headers:  # in Server-Timing's syntax; measuring must never fail a call
        written = headers["x-headstart-phases"].split(",")[:MAX_PHASES]
        record.app_phases = {phase[1]: float(phase[2]) for phase in map(_PHASE.match, written) if phase}
