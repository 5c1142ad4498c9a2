"""Launching llama.cpp's server: `llama-server` where it is on PATH, else the build inside xllamacpp."""

import shutil
import sys
from pathlib import Path

from headstart.config.engine import NGRAM, Bits, Engine
from headstart.config.schema import Config
from headstart.engine.launch import EngineFailed, Launch, default_threads
from headstart.engine.weights.source import find_source, obtain

_SPARE_CACHE_MIB = 2048  # for prompts pushed out of their slots


async def plan(name: str, settings: Engine, config: Config, slot_folder: Path | None = None) -> Launch:
    """Fetches and converts what is still missing."""
    command = program(settings.args)
    weights = await _weights(settings.model, settings.bits, config)
    command += ["--model", str(weights), "--alias", name, "--no-webui"]
    command += [*_sizes(settings), *_caching(settings)]
    if settings.flash_attention is not None:
        command += ["--flash-attn", "on" if settings.flash_attention else "off"]
    if slot_folder:
        command += ["--slot-save-path", f"{slot_folder}/"]
    command += await _speculation(settings, config)
    return Launch([*command, *settings.args], key_variable="LLAMA_API_KEY", weights=weights)


def program(extra: tuple[str, ...] = ()) -> list[str]:
    if installed := shutil.which("llama-server"):
        return [installed]
    if extra:
        raise EngineFailed("`args` needs llama-server on PATH: the built-in engine takes no further flags")
    return [sys.executable, "-P", "-m", "headstart.engine.llama_server"]


def _sizes(settings: Engine) -> list[str]:
    # Naming the slots gives each its own window. In a shared one, long calls would fail one another.
    return [
        *("--parallel", str(settings.slot_count)),
        *("--ctx-size", str(settings.slot_count * (settings.window_tokens or 0))),
        *("--batch-size", str(settings.batch_tokens)),
        *("--threads", str(settings.threads or default_threads())),
    ]


def _caching(settings: Engine) -> list[str]:
    if settings.prefix_cache:
        return ["--cache-ram", str(_SPARE_CACHE_MIB)]
    return ["--cache-ram", "0", "--no-cache-prompt"]


async def _weights(model: str, bits: Bits | None, config: Config) -> Path:
    return await obtain(find_source(model, config), bits, to_log=config.server.log_format == "json")


async def _speculation(settings: Engine, config: Config) -> list[str]:
    length = str(settings.draft_tokens)
    if settings.draft_model:
        draft = await _weights(settings.draft_model, None, config)
        return ["--spec-type", "draft-simple", "--model-draft", str(draft), "--spec-draft-n-max", length]
    if settings.speculation == "ngram":
        return [
            *("--spec-type", "ngram-simple"),
            *("--spec-ngram-simple-size-n", str(min(NGRAM, settings.draft_tokens))),  # else it never drafts
            *("--spec-ngram-simple-size-m", length),
        ]
    return []
