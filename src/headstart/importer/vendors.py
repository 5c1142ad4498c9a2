"""What LiteLLM's prefixes mean: the provider, its address, and the model's name as it is sent."""

import re
from enum import StrEnum, auto
from typing import NamedTuple

from headstart.providers.catalogue import load_catalogue


class Mode(StrEnum):
    """The values of LiteLLM's `model_info.mode` that we serve."""

    CHAT, COMPLETION, RESPONSES, EMBEDDING = auto(), auto(), auto(), auto()


class Vendor(NamedTuple):
    """One of LiteLLM's prefixes: our kind for it, or else its Chat Completions address."""

    kind: str = ""
    key_env: str | None = None  # where LiteLLM looks, if we would not
    base_url: str | None = None


_VENDORS = {
    "azure": Vendor("azure", "AZURE_API_KEY", "${AZURE_API_BASE}"),
    "azure_ai": Vendor("azure", "AZURE_AI_API_KEY", "${AZURE_AI_API_BASE}"),
    "bedrock_converse": Vendor("bedrock"),
    "vertex_ai": Vendor("vertex"),
    "vertex_ai_beta": Vendor("vertex"),
    "together_ai": Vendor("together", "TOGETHERAI_API_KEY"),
    "fireworks_ai": Vendor("fireworks", "FIREWORKS_AI_API_KEY"),
    "hosted_vllm": Vendor("vllm", base_url="${HOSTED_VLLM_API_BASE}"),
    "ollama": Vendor("ollama", base_url="${OLLAMA_API_BASE:-http://127.0.0.1:11434}"),
    "ollama_chat": Vendor("ollama", base_url="${OLLAMA_API_BASE:-http://127.0.0.1:11434}"),
    "llamafile": Vendor(base_url="http://127.0.0.1:8080/v1"),
    "custom_openai": Vendor("openai"),
    "openai_like": Vendor(),
    "lm_studio": Vendor(base_url="${LM_STUDIO_API_BASE}"),
    "litellm_proxy": Vendor("", "LITELLM_PROXY_API_KEY", "${LITELLM_PROXY_API_BASE}"),
    "codestral": Vendor("mistral", "CODESTRAL_API_KEY", "https://codestral.mistral.ai/v1"),
    "cohere": Vendor("", "COHERE_API_KEY", "https://api.cohere.ai/compatibility/v1"),
    "cohere_chat": Vendor("", "COHERE_API_KEY", "https://api.cohere.ai/compatibility/v1"),
    "dashscope": Vendor("", "DASHSCOPE_API_KEY", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "deepinfra": Vendor("", "DEEPINFRA_API_KEY", "https://api.deepinfra.com/v1/openai"),
    "github": Vendor("", "GITHUB_API_KEY", "https://models.inference.ai.azure.com"),
    "minimax": Vendor("", "MINIMAX_API_KEY", "https://api.minimax.io/v1"),
    "moonshot": Vendor("", "MOONSHOT_API_KEY", "https://api.moonshot.ai/v1"),
    "nebius": Vendor("", "NEBIUS_API_KEY", "https://api.studio.nebius.ai/v1"),
    "nvidia_nim": Vendor("", "NVIDIA_NIM_API_KEY", "https://integrate.api.nvidia.com/v1"),
    "perplexity": Vendor("", "PERPLEXITYAI_API_KEY", "https://api.perplexity.ai"),
    "sambanova": Vendor("", "SAMBANOVA_API_KEY", "https://api.sambanova.ai/v1"),
    "vercel_ai_gateway": Vendor("", "VERCEL_AI_GATEWAY_API_KEY", "https://ai-gateway.vercel.sh/v1"),
    "volcengine": Vendor("", "VOLCENGINE_API_KEY", "https://ark.cn-beijing.volces.com/api/v3"),
    "zai": Vendor("", "ZAI_API_KEY", "https://api.z.ai/api/paas/v4"),
}
FIREWORKS_MODELS = "accounts/fireworks/models/"
_OTHER_MEDIA = re.compile(r"(^|[/.-])(dall-e|gpt-image|imagen|flux|whisper|tts|transcribe|rerank)\b", re.I)
_OTHER_PROTOCOL = {
    "vertex": re.compile(r"/|^(mistral|codestral|jamba)"),  # partners' models, other than Claude
    "bedrock": re.compile(r"^(converse_like|agent|agentcore|openai|llama|deepseek_r1)/"),
}


def kinds() -> set[str]:
    return set(load_catalogue()) - {"", "local"}


def vendor_of(prefix: str) -> Vendor | None:
    return _VENDORS.get(prefix) or (Vendor(prefix) if prefix in kinds() else None)


def split(written: str, provider: str | None, *, has_address: bool) -> tuple[str, str]:
    """LiteLLM's prefix and the model's own name. It infers the prefix of well-known models."""
    if provider:
        return provider, written.removeprefix(f"{provider}/")
    prefix, slash, model = written.partition("/")
    if slash:
        return prefix, model
    if written.startswith("gemini"):
        return "vertex_ai", written
    if re.match(r"(\w+\.)?(anthropic|amazon|meta|mistral)\.", written):
        return "bedrock", written
    owners = [kind for kind, entry in load_catalogue().items() if kind and entry.owns(written)]
    return owners[0] if owners else "openai" if has_address else "", written


def sent_as(kind: str, model: str) -> str:
    """Less the words that choose an API, and with the account that LiteLLM adds for Fireworks."""
    if kind in ("bedrock", "azure", "openai"):
        return re.sub(r"^(converse|invoke|responses|o_series|gpt5_series)/", "", model)
    if kind == "fireworks" and not model.startswith("accounts/") and "#" not in model:
        has_folder = model.startswith(("models/", "routers/"))
        return f"accounts/fireworks/{model}" if has_folder else FIREWORKS_MODELS + model
    return model


def why_not_served(kind: str, model: str, mode: str | None) -> str | None:
    if not (mode or _OTHER_MEDIA.search(model)):
        mode = Mode.EMBEDDING if "embed" in model else Mode.CHAT
    if mode not in list(Mode):
        return "only chat and embedding models are served; `model_info.mode` says which it is"
    if mode == Mode.EMBEDDING and not load_catalogue()[kind].embeddings:
        return f"Headstart has no embeddings at {kind}"
    if kind in _OTHER_PROTOCOL and _OTHER_PROTOCOL[kind].search(model):
        return f"Headstart does not speak this model's API at {kind}"
    return None
