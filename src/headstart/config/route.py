"""The `[routes.NAME]` table, and the table of each lever that a route can turn on."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from msgspec import Meta, field

from headstart.config.values import A_SHARE, Count, Duration, Share, Size, Table, Url
from headstart.core.types import Api

Pick: TypeAlias = Literal["fastest", "in-order", "cheapest"]


class HeadStart:
    """A fixed delay in `seconds`, or None for "auto"."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds

    def __repr__(self) -> str:
        return f"HeadStart({self.seconds})"

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            return cls(None if value == "auto" else Duration.parse(value))
        except ValueError:
            raise ValueError(f'write "auto" or a duration such as "300ms", not {value!r}') from None


class RaceConfig(Table):
    """Hedging: when a second attempt starts beside a slow one, and on what share of calls."""

    head_start: HeadStart = HeadStart(None)
    max_extra: Share | None = None

    @classmethod
    def expand(cls, written: object) -> object:
        """`race = false` allows no second attempt at all, and `true` takes the defaults."""
        return ({} if written else {"max_extra": 0}) if isinstance(written, bool) else written


class Timeouts(Table):
    """How long an attempt may wait for its first token or between tokens, and a call in all."""

    first_token: Duration | None = None  # these two are off by default: models think
    stall: Duration | None = None
    total: Duration = Duration(600)

    def __post_init__(self) -> None:
        if Duration(0) in (self.first_token, self.stall, self.total):
            raise ValueError("a timeout of zero would fail every call: write a longer one, or remove the key")


Preset: TypeAlias = Literal["chat", "autocomplete", "agent", "batch"]

_PRESETS: dict[Preset, dict[str, float]] = {
    "chat": {"ttft_p95": Duration(1), "tps_p50": 15.0, "total_p95": Duration(10), "total_up_to_tokens": 500},
    "autocomplete": {"ttft_p95": Duration(0.3), "total_p95": Duration(1), "total_up_to_tokens": 100},
    "agent": {
        "ttft_p95": Duration(4),
        "tps_p50": 30.0,
        "total_p95": Duration(60),
        "total_up_to_tokens": 2000,
    },
    "batch": {"total_p95": Duration(300)},
}


class Budget(Table):
    """The route's latency objectives, each judged alone. A missed one alerts; it never fails a call."""

    preset: Preset | None = None  # fills in whichever of its keys are not written
    ttft_p50: Duration | None = None
    ttft_p95: Duration | None = None
    ttft_p99: Duration | None = None
    total_p50: Duration | None = None
    total_p95: Duration | None = None
    total_p99: Duration | None = None
    tps_p50: Annotated[float, Meta(gt=0)] | None = None
    total_up_to_tokens: Count | None = None  # longer answers do not count against the total-time objectives
    max_extra_cost: Annotated[float, Meta(ge=0, le=100), A_SHARE] = 0.0  # over one standard attempt a call
    max_fallback_share: Share = 0.0  # of calls, that a fallback may answer only to be on time

    @classmethod
    def expand(cls, written: object) -> dict[str, object]:
        """`budget = "chat"` is short for `budget = { preset = "chat" }`."""
        return {"preset": written}

    def __post_init__(self) -> None:
        for key, value in _PRESETS[self.preset].items() if self.preset else ():
            if getattr(self, key) is None:
                setattr(self, key, value)
        times = self.ttft_p50, self.ttft_p95, self.ttft_p99, self.total_p50, self.total_p95, self.total_p99
        if (self.max_extra_cost or self.max_fallback_share) and not any(times):
            raise ValueError('add the time that this is to keep, such as ttft_p95 = "500ms"')


DEFAULT_SIZE = Size(256 << 20)


class Similar(Table):
    """The semantic cache: reuses the answer to a question that means the same."""

    max_wrong: Annotated[float, Meta(gt=0, lt=1), A_SHARE] = 0.02
    audit: Annotated[float, Meta(gt=0, le=1), A_SHARE] = 0.05  # of would-be hits, that is checked instead
    judge: str | None = None  # a model that says whether two differently worded answers agree
    max_entries: Annotated[Count, Meta(le=1_000_000)] = 100_000


class Cache(Table):
    """The response cache: reuses the answer to an identical request."""

    ttl: Duration = Duration(3600)
    max_size: Size = DEFAULT_SIZE
    similar: Similar | None = None

    def __post_init__(self) -> None:
        if not self.ttl or not self.max_size:
            raise ValueError("ttl and max_size must be above zero; to turn the cache off, remove the table")


class Prewarm(Table):
    """Keeps a prompt prefix in the provider's cache by sending it on a schedule."""

    system: str | None = None
    system_file: str | None = None
    tools_file: str | None = None  # providers read tools first, so they are part of the prefix
    api: Api = "chat"  # the one that the application speaks
    every: Duration = Duration(240)

    def __post_init__(self) -> None:
        if bool(self.system) == bool(self.system_file):
            raise ValueError("give the system prompt as either system or system_file")
        if not self.every:
            raise ValueError("every must be above zero")


class Precompute(Table):
    """Answers a file of expected questions ahead of time, into the cache."""

    questions: str
    template: str | dict[str, Any] | None = None  # the request's body, or a JSON file that holds it
    api: Api = "chat"
    headers: dict[str, str] = {}
    keys: tuple[str, ...] = ()  # the names of those that may read the answers, or "*"
    refresh: Duration = Duration(86400)

    def __post_init__(self) -> None:
        if not self.refresh:
            raise ValueError("refresh must be above zero")


MaxTokens: TypeAlias = Count | Literal["classify", "short", "explain"]
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high"]

TASK_TOKENS = {"classify": 5, "short": 100, "explain": 500}


class Context(Table):
    """Shortens long prompts by dropping, summarizing or compressing their history."""

    max_tokens: Count | None = None
    history: Literal["drop", "summarize"] = "drop"
    summarizer: str | None = None  # by default, whichever target answered the conversation
    compress: bool = False
    overflow: Literal["refuse", "send"] = "refuse"  # for a prompt that cannot be made to fit

    def __post_init__(self) -> None:
        if self.max_tokens is None and (self.history == "summarize" or not self.compress):
            raise ValueError("add max_tokens, the size that prompts must fit")
        if self.summarizer and self.history != "summarize":
            raise ValueError('a summarizer needs history = "summarize"')


class Output(Table):
    """Makes answers shorter, by asking for brevity or for less reasoning."""

    brevity: bool | str = False
    reasoning_effort: Effort | None = None
    cap_structured: bool = False  # cap requests with tools or a schema too


class Easy(Table):
    """Sends easy prompts to smaller, faster targets."""

    targets: Annotated[tuple[str, ...], Meta(min_length=1)]
    keep_quality: Share = 0.95
    max_chars: Count = 1000  # the longest prompt that the plain rules take for easy


class SourceConfig(Table):
    """The `[sources.NAME]` table: a local index, or a search service, that routes retrieve from."""

    kind: Literal["index", "http"]
    url: Url | None = None
    api_key_env: str | None = None  # sent as a bearer token
    headers: dict[str, str] = {}  # ${NAME} in a value is read from the environment

    def __post_init__(self) -> None:
        if self.kind == "http" and self.url is None:
            raise ValueError('a source of kind "http" needs a url')
        if self.kind == "index" and (self.url or self.api_key_env or self.headers):
            raise ValueError('url, api_key_env and headers are for kind = "http"; remove them')


class Retrieve(Table):
    """Adds passages from sources to the prompt, within a deadline."""

    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    top_k: Annotated[Count, Meta(le=50)] = 3
    deadline: Duration = Duration(0.15)
    ttl: Duration = Duration(600)


class Prepare(Table):
    """Lets clients have calls started early, and keeps paused sessions' prompts cached."""

    max_per_call: Annotated[int, Meta(ge=0, le=100)] = 3  # that reach a provider between two real calls
    keep_warm: Duration | None = None  # the longest pause to bridge
    hold: Duration = Duration(15)  # how long a prepared answer waits for its call
    cache_ttl: Duration = Duration(300)  # how long the providers keep an unused prompt

    def __post_init__(self) -> None:
        if not self.hold or self.cache_ttl < 1:
            raise ValueError('hold must be above zero, and cache_ttl at least "1s"')


class Route(Table):
    """A model name that clients ask for: the targets that may answer, and the levers that are on."""

    targets: Annotated[tuple[str, ...], Meta(min_length=1)]
    aliases: tuple[str, ...] = ()
    pick: Pick = "fastest"
    budget: Budget | None = None
    timeouts: Timeouts = field(default_factory=Timeouts)
    race: RaceConfig | None = None
    cache: Cache | None = None
    prefix_cache: bool = True
    prewarm: Prewarm | None = None
    precompute: Precompute | None = None
    max_tokens: MaxTokens | None = None
    output: Output | None = None
    context: Context | None = None
    retrieve: Retrieve | None = None
    easy: Easy | None = None
    retries: Annotated[int, Meta(ge=0, le=20)] = 0  # further rounds once every target has failed
    fallbacks: tuple[str, ...] = ()  # in reserve, in order: used when no target can answer
    prepare: Prepare | None = None
    resume: bool = False  # a stream that breaks, stalls or crawls is finished by another attempt

    def __post_init__(self) -> None:
        if twice := [
            name for n, name in enumerate(self.fallbacks) if name in self.targets + self.fallbacks[:n]
        ]:
            raise ValueError(f"fallbacks: {twice[0]!r} is listed already; keep it in one place")
        if self.budget and self.budget.max_fallback_share and not self.fallbacks:
            raise ValueError("budget.max_fallback_share needs fallbacks = [...]")

    @property
    def spends(self) -> bool:
        """Whether its budget may use money or fallbacks to be on time."""
        return bool(self.budget and (self.budget.max_extra_cost or self.budget.max_fallback_share))

    @property
    def all_targets(self) -> tuple[str, ...]:
        """`targets`, the small ones of `easy`, and then the fallbacks."""
        return tuple(dict.fromkeys(self.targets + (self.easy.targets if self.easy else ()) + self.fallbacks))

    @property
    def helpers(self) -> list[str]:
        """The routes or targets that its levers call."""
        summarizer = self.context.summarizer if self.context else None
        judge = self.cache.similar.judge if self.cache and self.cache.similar else None
        return [name for name in (summarizer, judge) if name]
