"""`headstart init`: write a first configuration from the provider keys in the environment."""

import json
import os
import shlex
from pathlib import Path

from headstart.config.load import DEFAULT_FILE
from headstart.config.providers import ProviderConfig
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.providers.auth.choose import cloud_of
from headstart.providers.catalogue import CatalogueEntry, load_catalogue
from headstart.providers.registry import LOCAL, Registry

MAX_TARGETS = 3

_FILE = """\
# Keys stay in the environment. A running gateway reloads this file when you save it.
# `headstart schema` prints a JSON Schema, with which editors complete it.

# Clients ask for model = "chat".
[routes.chat]
# Any target may answer any call, so list only models that are good enough for all of them.
targets = [
{targets}]
# 95% of first tokens within {ttft}, for at most 20% more spend. `headstart advise` quotes what it takes.
budget = {{ ttft_p95 = "{ttft}", max_extra_cost = 0.2 }}
# retries = 1             # try again once every target has failed
# resume = true           # finish a broken stream on another target
# cache = {{ ttl = "1h" }}  # answer a repeated request at once
"""


def init(*, config: Path = Path(DEFAULT_FILE), force: bool = False) -> None:
    """Write a short headstart.toml, with a route over the providers whose keys are set.

    Parameters
    ----------
    config
        The file to write.
    force
        Replace the file if it exists.
    """
    catalogue = load_catalogue()
    ready = [name for name in Registry(Config(), os.environ).providers if name != LOCAL]
    others = [name for name, entry in catalogue.items() if name not in ready and _has_credentials(entry)]
    # The catalogue lists each provider's quickest model first. Others serve whatever their users deploy.
    targets = {name: f"{name}/{next(iter(catalogue[name].models), 'MODEL')}" for name in ready + others}
    chosen = [targets[name] for name in ready if catalogue[name].models][:MAX_TARGETS]
    spare = {name: target for name, target in targets.items() if target not in chosen}
    lines = [f"{json.dumps(target)}," for target in chosen]
    lines += [] if chosen else [f'"{LOCAL}",  # a small model on this machine, fetched when first asked for']
    for name, target in spare.items():
        hint = "" if catalogue[name].models else "  # write the name of a model there"
        lines.append(f"# {json.dumps(target)},{hint}")
    text = _FILE.format(targets="".join(f"    {line}\n" for line in lines), ttft="800ms" if chosen else "2s")
    try:
        with config.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UserError(f"{config} exists already; pass --force to replace it") from None
    except OSError as error:
        raise UserError(f"{config}: {error.strerror}") from error
    found = f"Found {', '.join(targets)}." if targets else "Found no provider's key, such as OPENAI_API_KEY."
    print(f"{found} Wrote {config}, whose route `chat` goes to {', '.join(chosen or [LOCAL])}.")
    if spare:
        print(f"To use {' or '.join(spare)}, uncomment its line there.")
    flag = "" if config == Path(DEFAULT_FILE) else f" --config {shlex.quote(str(config))}"
    print(f"Next: `headstart doctor{flag}` checks it, and `headstart serve{flag}` runs it.")


def _has_credentials(entry: CatalogueEntry) -> bool:
    """Even if they switch nothing on, as a cloud's identity does not, nor a key that lacks its address."""
    keys = (os.environ.get(name or "", "").strip() for name in (entry.key_env, entry.token_env))
    return any(keys) or cloud_of(ProviderConfig(), entry, "", os.environ) is not None
