"""Looks a model up in the data that genai-prices ships. It is slow to import, and uses no network.

Only this module imports it: two threads that enter the package by different modules can deadlock.
"""

from genai_prices.data import providers
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

__all__ = ["ModelPrice", "TieredPrices", "find_model"]

_BY_ID = {provider.id: provider for provider in providers}


def find_model(listed_as: str, model: str) -> ModelInfo | None:
    provider = _BY_ID.get(listed_as)
    name = model.rpartition(":inference-profile/")[2].removeprefix("models/")  # an ARN; Google's long form
    return provider.find_model(name, all_providers=providers) if provider else None
