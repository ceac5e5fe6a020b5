"""What tokens cost, by the price list that comes with genai-prices. Nothing is fetched."""

import re
from datetime import datetime, timezone
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, ModelPrice

from ..stores.tokens import TokenCount

_BEDROCK_ID = re.compile(r"(?:arn:.*/)?((?:[a-z-]+\.)+[a-z].*)")
_CONTEXT_SIZE = re.compile(r"\[\w+]$")
"""Claude Code writes a model with a long context as `name[1m]`."""


class _Rates(NamedTuple):
    request: Decimal
    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal


def cost_of(count: TokenCount) -> Decimal | None:
    """None if the model is not known, or has no price."""
    model = _model(count.model) if count.model else None
    if model is None:
        return None
    prices = model.get_prices(datetime.fromisoformat(f"{count.period}0").replace(tzinfo=timezone.utc))
    if (rates := _rates(_Same(prices), max(count.size, 1))) is None:
        return None
    amounts = (
        count.responses,
        count.input_tokens,
        count.output_tokens,
        count.cache_read_tokens,
        count.cache_write_tokens,
    )
    return sum((rate * amount for rate, amount in zip(rates, amounts, strict=True)), Decimal())


@lru_cache(1000)
def _model(name: str) -> ModelInfo | None:
    """A model's name does not say who serves it, but Bedrock's and the routers' names have forms of their own."""
    name = _CONTEXT_SIZE.sub("", name)
    bedrock = _BEDROCK_ID.fullmatch(name)
    guesses: list[tuple[str, str | None]] = [(bedrock[1], "aws")] if bedrock else []
    guesses += (
        [(name, "litellm"), (name, "openrouter"), (name.rpartition("/")[2], None)] if "/" in name else [(name, None)]
    )
    for reference, provider in guesses:
        try:
            return calc_price(Usage(), reference, provider_id=provider).model
        except LookupError:
            continue
    return None


class _Same:
    """Prices cannot be hashed, and the list has one object for each."""

    def __init__(self, prices: ModelPrice) -> None:
        self.prices = prices

    def __hash__(self) -> int:
        return id(self.prices)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.prices is self.prices


@lru_cache(10_000)
def _rates(same: _Same, size: int) -> _Rates | None:
    """What one token of each kind costs in a request of this size, since a long request may cost more for each."""

    def price(**tokens: int) -> Decimal:
        # To genai-prices, tokens from the cache are among the input tokens.
        return same.prices.calc_price(Usage(**tokens))["total_price"]

    request, plain = price(), price(input_tokens=size)
    cached = (price(input_tokens=size, **{kind: size}) for kind in ("cache_read_tokens", "cache_write_tokens"))
    read, written = ((total - request) / size for total in cached)
    rates = _Rates(request, (plain - request) / size, price(input_tokens=size, output_tokens=1) - plain, read, written)
    return rates if any(rates) else None
