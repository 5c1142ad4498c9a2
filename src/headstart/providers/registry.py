"""The providers that this gateway can call: the catalogue's that have a key, and those in the file."""

import difflib
import logging
import re
import time
from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

from msgspec.structs import asdict, replace

from headstart.config.load import suggestion
from headstart.config.providers import ModelConfig, ProviderConfig
from headstart.config.schema import Config
from headstart.core.errors import UnknownModel, UserError
from headstart.providers.addresses import aws_region_in, default_url
from headstart.providers.auth.choose import Identities
from headstart.providers.builder import ProviderBuilder
from headstart.providers.catalogue import BUILT_ADDRESSES, CatalogueEntry, load_catalogue, quirks_of
from headstart.providers.lineage import Ancestor, lineage
from headstart.providers.listing import ModelFacts
from headstart.providers.target import Provider, Target

log = logging.getLogger(__name__)

LOCAL = "local"
MAX_NAME_LENGTH = 256


class Registry:
    """Resolves a model's name to a target, under one configuration."""

    def __init__(
        self,
        config: Config,
        environ: Mapping[str, str],
        local_models: Mapping[str, ModelConfig] | None = None,
        facts: ModelFacts | None = None,
        identities: Identities | None = None,
    ) -> None:
        self._catalogue, self._config = load_catalogue(), config
        self._local_models = {"default": ModelConfig()} if local_models is None else local_models
        self.facts = facts or ModelFacts(published=True)
        self._written = {LOCAL: ProviderConfig(), **_switched_on(config, environ), **config.providers}
        builder = ProviderBuilder(environ, identities or Identities(environ))
        self.providers = {name: builder.build(name, written) for name, written in self._written.items()}
        self.identities = builder.identities_used
        self._in_use: WeakValueDictionary[tuple[str, str], Target] = WeakValueDictionary()
        self._check_base_models()

    def target(self, name: str) -> Target:
        """`provider/model`, a name that one of the providers lists, aliases or owns, or `local`."""
        check_name(name)
        provider, model = self._owner(name)
        if target := self._in_use.get((provider.name, model)):
            return target
        line = lineage(self._config, provider.name, model)
        own, base = line[0], line[-1]
        layers = [*base.entry.layers(base.model), *(each.entry for each in reversed(line[:-1]))]
        exact = not provider.endpoint or any(each.written.window for each in line)
        hosted = next((each for each in own.entry.hosted if each.vendor == base.kind), None)
        if hosted and hosted.apis and not self._written[provider.name].api:
            provider = replace(provider, apis=hosted.apis)
        target = self._in_use[provider.name, model] = Target(
            name=_name_of(provider, model),
            provider=provider,
            model=model,
            # A base model on a cloud lends its quirks, but not that cloud's URLs.
            quirks=quirks_of(layers, window_is_hint=not exact, host=own.entry.quirks.get("host")),
            settings=self._settings(provider, line),
        )
        return target

    def in_use(self) -> list[Target]:
        """The targets that a route or a recent call still holds."""
        return list(self._in_use.values())

    def lineage(self, target: Target) -> list[Ancestor]:
        return lineage(self._config, target.provider.name, target.model)

    def update(self) -> None:
        """Give the targets in use the limits that `facts` now has."""
        for target in self.in_use():
            fresh = self._settings(target.provider, self.lineage(target))
            target.settings.window, target.settings.max_output = fresh.window, fresh.max_output

    def retirement(self, target: Target) -> str | None:
        """A warning, if the target's model is retired or about to be."""
        for each in self.lineage(target):
            listed = self.facts.of(each)
            date = listed.shutdown or (
                None if each.written.base_model else each.entry.shutdown_of(each.model)
            )
            if date is None and not listed.deprecated:
                continue
            name = f"{each.provider}/{each.model}"
            subject = name if name == target.name else f"{target.name} is based on {name}, which"
            if not date:
                news = "is deprecated or retired"
            else:
                news = (
                    f"was retired on {date}" if date <= time.strftime("%F") else f"will be retired on {date}"
                )
            return f"{subject} {news}. Calls are still sent to it; move to a current model"
        return None

    def _settings(self, provider: Provider, line: Sequence[Ancestor]) -> ModelConfig:
        own, base, table = line[0], line[-1], self._written[provider.name]
        sources = [self.facts.of(each) for each in reversed(line)]
        return _layered(
            base.entry.settings_for(base.model),
            *(ModelConfig(window=each.window, max_output=each.max_output) for each in sources),
            *(_model_limits(each.written) for each in reversed(line[1:])),
            ModelConfig() if provider.endpoint else self._local_models[own.model],
            ModelConfig(max_concurrency=table.max_concurrency, max_queue=table.max_queue),
            ModelConfig(bills_cancelled=own.entry.bills_cancelled or None),
            own.written,
        )

    def _check_base_models(self) -> None:
        known = [*filter(None, self._catalogue), *self._config.providers]
        for name, table in self._config.providers.items():
            for model, written in table.models.items():
                if written.base_model and (vendor := written.base_model.partition("/")[0]) not in known:
                    key = f"providers.{name}.models.{model}.base_model"
                    raise UserError(f"{key}: {vendor!r} is no provider; {suggestion(vendor, known)}")

    def names(self) -> list[str]:
        """The targets that we know of. A provider is also sent any other model that is named after it."""
        names = []
        for name, provider in self.providers.items():
            known = self._catalogue[provider.kind].models if provider.endpoint else self._local_models
            names += [_name_of(provider, model) for model in (*self._written[name].models, *known)]
        return list(dict.fromkeys(names))

    def _owner(self, name: str) -> tuple[Provider, str]:
        prefix, _, model = (f"{LOCAL}/default" if name == LOCAL else name).partition("/")
        provider = self.providers.get(prefix)
        if provider and model and (provider.endpoint or model in self._local_models):
            return provider, model
        owners = [p for p in self.providers.values() if name in self._written[p.name].models]
        if not owners and (aliased := aliased_model(name, self._config.providers)):
            provider, model = self.providers[aliased[0]], aliased[1]
            if provider.endpoint or model in self._local_models:
                return provider, model
        owners += [p for p in self.providers.values() if self._catalogue[p.kind].owns(name)]
        if owners:
            return owners[0], name
        raise UnknownModel(f"unknown model {name!r}: {self._advice(name)}")

    def _advice(self, name: str) -> str:
        prefix, _, model = name.partition("/")
        for kind, entry in self._catalogue.items():
            if kind and kind not in self.providers and ((kind == prefix and model) or entry.owns(name)):
                if kind in BUILT_ADDRESSES:
                    return f"to use {kind}, name it in a route or add [providers.{kind}] to the configuration"
                needed = " and ".join(filter(None, [entry.base_url_env, entry.key_env]))
                setting = entry.base_url_env if entry.base_url and entry.base_url_env else needed
                return f"to use {kind}, set {setting} or add [providers.{kind}] to the configuration"
        known = [*self._config.routes, *self.names()]
        guesses = [
            *known,
            *(f"{provider}/{model}" for provider in self.providers if model and provider != LOCAL),
        ]
        if near := difflib.get_close_matches(name.lower(), dict.fromkeys(guesses), n=3):
            return f"did you mean {' or '.join(map(repr, near))}?"
        return f"name a route or provider/model, such as {', '.join(known[:6])}"


def aliased_model(name: str, providers: Mapping[str, ProviderConfig]) -> tuple[str, str] | None:
    """The provider and model that `aliases` give for a name. The longest pattern decides."""
    found = [
        (len(pattern), provider, model.replace("*", rest[1]))
        for provider, table in providers.items()
        for pattern, model in table.aliases.items()
        if (rest := re.fullmatch(re.escape(pattern).replace(r"\*", "(.+)"), name))
    ]
    return max(found, key=lambda each: each[0])[1:] if found else None


def check_name(model: str) -> None:
    if len(model) > MAX_NAME_LENGTH or not model.isprintable():
        raise UnknownModel(f"a model's name is printable text of at most {MAX_NAME_LENGTH} characters")


def _name_of(provider: Provider, model: str) -> str:
    return LOCAL if model == "default" and not provider.endpoint else f"{provider.name}/{model}"


def _switched_on(config: Config, environ: Mapping[str, str]) -> dict[str, ProviderConfig]:
    """The providers that need no table: the environment has their key, or a route names their cloud.

    Cloud credentials alone switch nothing on: a machine may have them for something else.
    Nor does a key, where an alias takes the provider's names: the key may be that other server's.
    """
    routed = {name.partition("/")[0] for route in config.routes.values() for name in route.all_targets}
    found = {}
    for name, entry in load_catalogue().items():
        if name not in routed and aliased_model(f"{name}/*", config.providers):
            continue
        has_key = any(environ.get(each or "", "").strip() for each in (entry.key_env, entry.base_url_env))
        has_address = entry.base_url_in(environ) or (entry.cloud == "aws" and aws_region_in(environ))
        if has_key and has_address:
            if name in routed or name in config.providers or _is_usable(name, entry, environ):
                found[name] = ProviderConfig()
        elif name in routed and name in BUILT_ADDRESSES:
            found[name] = ProviderConfig()
    return found


def _is_usable(name: str, entry: CatalogueEntry, environ: Mapping[str, str]) -> bool:
    """A bad address that the file does not rely on stops nothing: it may be meant for another program."""
    try:
        default_url(entry, environ)
    except UserError as error:
        log.warning("%s is left off, because of %s", name, error)
        return False
    return True


def _model_limits(base: ModelConfig) -> ModelConfig:
    """What a deployment shares with its base model. Quotas and concurrency are its own."""
    return ModelConfig(
        **{key: getattr(base, key) for key in ("window", "max_output", "abilities", "min_cache_tokens")}
    )


def _layered(*layers: ModelConfig) -> ModelConfig:
    return ModelConfig(**{k: v for layer in layers for k, v in asdict(layer).items() if v not in (None, {})})
