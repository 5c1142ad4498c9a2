"""Salted hashes of a prompt and its prefixes: enough to see repeats, and nothing of the text."""

import hashlib

import msgspec
from msgspec import Struct

from headstart.core.request import Request, per_request
from headstart.wire.outline import outline

BLOCK_BYTES = 1024
HASH_BYTES = 8
MAX_BLOCKS = 2048
BYTES_PER_TOKEN = 4  # a rough figure, for use until a provider reports the true count

# Fields that name the session or the delivery, and cannot change the answer.
INCIDENTAL_FIELDS = frozenset(
    {"stream", "stream_options", "metadata", "client_metadata", "prompt_cache_key", "safety_identifier"}
)
_PROMPT_FIELDS = frozenset({"messages", "input", "system", "instructions", "tools"})


class Fingerprint(Struct, gc=False):
    # One hash for each whole block, covering all before it too: equal hashes mean an equal prefix.
    prefix_hashes: bytes
    prompt_hash: str
    request_hash: str

    @property
    def blocks(self) -> list[bytes]:
        return split_hashes(self.prefix_hashes)


def split_hashes(hashes: bytes) -> list[bytes]:
    return [hashes[at : at + HASH_BYTES] for at in range(0, len(hashes), HASH_BYTES)]


def rough_tokens(request: Request) -> int:
    return outline(request).sizes.total // BYTES_PER_TOKEN + 1


@per_request
def prompt_bytes(request: Request) -> bytes:
    """The prompt as one text, the same however the client shaped its messages."""
    prompt = outline(request)
    pieces = [prompt.tools]
    for turn in prompt.turns:
        pieces += (f"\0{turn.role}\0", turn.text, turn.other)
        pieces += [hashlib.sha256(msgspec.json.encode(item)).hexdigest() for item in turn.media]
    return "".join(pieces).encode()


def fingerprint(request: Request, salt: bytes) -> Fingerprint:
    known: Fingerprint | None = request.memo.get(salt)
    if known is None:
        known = request.memo[salt] = _fingerprint(request, salt)
    return known


def _fingerprint(request: Request, salt: bytes) -> Fingerprint:
    text = memoryview(prompt_bytes(request))
    hashed_in_blocks = min(len(text) // BLOCK_BYTES, MAX_BLOCKS) * BLOCK_BYTES
    running, hashes = hashlib.sha256(salt), []
    for at in range(0, hashed_in_blocks, BLOCK_BYTES):
        running.update(text[at : at + BLOCK_BYTES])
        hashes.append(running.digest()[:HASH_BYTES])
    running.update(text[hashed_in_blocks:])
    prompt_hash = running.hexdigest()[: 2 * HASH_BYTES]
    options = {
        k: v for k, v in request.body.items() if k not in _PROMPT_FIELDS and k not in INCIDENTAL_FIELDS
    }
    running.update(msgspec.json.encode(options, order="sorted"))
    return Fingerprint(b"".join(hashes), prompt_hash, running.hexdigest()[: 2 * HASH_BYTES])
