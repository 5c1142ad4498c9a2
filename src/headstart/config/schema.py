"""The top level of `headstart.toml`."""

import os
import sys
from pathlib import Path

from msgspec import field

from headstart.config.engine import Engine
from headstart.config.providers import ProviderConfig
from headstart.config.route import Route, SourceConfig
from headstart.config.server import Alerts, Batches, Export, ServerConfig
from headstart.config.values import Table
from headstart.core.errors import UserError


class Config(Table):
    """The whole configuration. With no file, every table has its defaults."""

    server: ServerConfig = field(default_factory=ServerConfig)
    providers: dict[str, ProviderConfig] = {}
    engines: dict[str, Engine] = {}
    sources: dict[str, SourceConfig] = {}
    routes: dict[str, Route] = {}
    alerts: Alerts = field(default_factory=Alerts)
    export: Export = field(default_factory=Export)
    batch: Batches = field(default_factory=Batches)
    file: str | None = None  # where this was read from; set by the loader, not a key

    def path(self, written: str) -> Path:
        """Resolve a path from the file against the file's own folder."""
        folder = Path(self.file).parent if self.file else Path.cwd()
        return folder / _from_home(written)

    @property
    def data_dir(self) -> Path:
        if self.server.data_dir:
            return self.path(self.server.data_dir)
        usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
        return _from_home(os.environ.get("XDG_DATA_HOME") or usual) / "headstart"


def _from_home(written: str) -> Path:
    try:
        return Path(written).expanduser()
    except RuntimeError:  # as for a container's user, who may have no home
        fix = "set HOME, or write a full path in server.data_dir or wherever this one stands"
        raise UserError(f"{written}: there is no such home folder; {fix}") from None
