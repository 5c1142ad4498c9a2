"""Everything that follows the ledger as calls end: metrics, traces and alerts."""

from dataclasses import dataclass

from headstart.config.schema import Config
from headstart.core.tasks import Tasks
from headstart.ledger.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Watch:
    ledger: Ledger


def watch(config: Config, ledger: Ledger, tasks: Tasks) -> Watch:
    return Watch(ledger)
