"""Prices for those who can wait while the price list loads."""

import asyncio

from headstart.core.events import Usage
from headstart.core.record import CallRecord
from headstart.ledger.prices import PriceBook


async def cost_of(prices: PriceBook, target: str, usage: Usage) -> float | None:
    if prices.cost(target, usage) is None:
        await asyncio.to_thread(prices.load, [target])
    return prices.cost(target, usage)


async def cost_of_call(prices: PriceBook, call: CallRecord) -> float:
    """Of the attempts whose price is known."""
    return sum(
        [each.cost_usd or await cost_of(prices, each.target, each.usage) or 0.0 for each in call.attempts]
    )
