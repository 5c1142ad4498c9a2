"""Providers' published prices, from the data that genai-prices ships. It never uses the network.

Its own `calc_price` takes about 170 µs a call, so we take the rates from it and do the sum ourselves.
"""

from datetime import UTC, datetime

from headstart.pricing.rates import Rates
from headstart.providers.published import ModelPrice, TieredPrices, find_model


def published(provider_id: str, model: str, time: float, tier: str | None = None) -> list[Rates]:
    """The rates in force at `time`, for the shortest prompts first; none for an unlisted model or tier."""
    found = find_model(provider_id, model)
    if found is None:
        return []
    context = {"service_tier": tier, "speed": tier} if tier else {}
    if tier and not any(each.when.items() <= context.items() for each in found.price_variants or ()):
        return []
    prices = found.get_prices(datetime.fromtimestamp(time, UTC), context)
    listed = [price for price in vars(prices).values() if price is not None]
    if listed and _rate(prices, "input_mtok", 0, None) is None:
        return []  # charged by something other than tokens
    starts = {tier.start for price in listed if isinstance(price, TieredPrices) for tier in price.tiers}
    return [_rates(prices, above) for above in sorted({0, *starts})]


def _rates(prices: ModelPrice, above: int) -> Rates:
    def rate(name: str, default: float) -> float:
        return _rate(prices, f"{name}_mtok", above, default) or 0.0

    fresh = rate("input", 0)
    write = rate("cache_write", fresh)
    long_write = (
        2 * fresh if write > fresh else write
    )  # genai-prices lacks OpenAI's, which is like Anthropic's
    return Rates(
        fresh, rate("output", 0), rate("cache_read", fresh), write, rate("cache_write_1h", long_write), above
    )


def _rate(prices: ModelPrice, name: str, above: int, default: float | None) -> float | None:
    price = vars(prices).get(name)
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
    return default if price is None else float(price)
