"""What a model costs, and the rules of its cache and its reasoning."""

import re
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from lowtide.core.settings import Section
from lowtide.dialects.base import Usage

Price = Annotated[float, Meta(ge=0)]


class Rates(Struct, frozen=True):
    """Dollars per token."""

    fresh: float
    read: float
    written: float
    written_long: float
    output: float

    def cost(self, usage: Usage) -> float:
        cached = usage.read * self.read + usage.written * self.written + usage.written_long * self.written_long
        return usage.fresh * self.fresh + cached + usage.output * self.output

    @property
    def rewrite_factor(self) -> float:
        """How many reads of a token it costs to write it again."""
        return (self.written - self.read) / self.read


class Rules(Struct, frozen=True, kw_only=True):
    bound: bool = True
    """Editing the history invalidates the reasoning after the edit."""
    cache_seconds: int = 300
    """The cache's usual lifetime, or 0 for no cache."""
    long_cache_seconds: int = 0
    min_cached_tokens: int = 1024
    implicit: bool = False
    """The provider caches without being asked."""
    any_prefix: bool = False
    """It reads the longest common prefix, and not only what ended at a breakpoint."""
    breakpoints: int = 4
    lookback: int = 20
    cache_step: int = 0
    """A read may fall short of the common prefix by up to so many tokens."""
    chars_per_token: float = 2.6
    """Its tokenizer's, on an agent's traffic, until a thread has measured its own."""


_CLAUDE = Rules(long_cache_seconds=3600)
_GPT = Rules(cache_seconds=1800, long_cache_seconds=43200, implicit=True, chars_per_token=4.0)
_OLD_GPT = Rules(bound=False, implicit=True, any_prefix=True, breakpoints=0, cache_step=128, chars_per_token=4.0)
_END = r"(?![-.]?\d{1,2}\b)"  # no further version number; a date may follow

# The first match holds. A model that is not known to be unbound counts as bound.
RULES = {
    r"claude-(opus-4[-.][56]|haiku-4[-.]5)": replace(_CLAUDE, bound=False, min_cached_tokens=4096),
    r"claude-opus-4[-.]7|claude-3.*haiku": replace(_CLAUDE, bound=False, min_cached_tokens=2048),
    rf"claude-(opus|fable)-5{_END}": replace(_CLAUDE, bound=False, min_cached_tokens=512),
    rf"claude-(3|\w+-4\b|sonnet-5{_END})": replace(_CLAUDE, bound=False),
    r"claude-(\w+-5[-.]5|fable|mythos)": replace(_CLAUDE, min_cached_tokens=512),
    r"claude": _CLAUDE,
    r"gpt-(5\.[6-9]|6(\.[01])?(?![.\d]))": replace(_GPT, bound=False),
    # These keep a prefix for about half an hour, unless the request or the organization forbids it.
    r"gpt-5\.5": replace(_OLD_GPT, cache_seconds=1800, cache_step=2048),
    r"gpt-(5|4\.1)": replace(_OLD_GPT, cache_seconds=1800),
    r"gpt-([34]|oss)|\bo[134]\b": _OLD_GPT,
    r"gpt-": _GPT,
}
MAX_INPUT = {1_050_000: 922_000, 400_000: 272_000}
"""OpenAI's listed windows, and what is left of each for the prompt."""
UNKNOWN = {"anthropic": _CLAUDE, "openai": replace(_OLD_GPT, bound=True, chars_per_token=3.2)}


class ModelSettings(Section, frozen=True, omit_defaults=True):
    """What the price table lacks or has wrong about one model. Prices are in dollars per million tokens."""

    input: Annotated[Price | None, Meta(description="The price of uncached input.")] = None
    output: Annotated[Price | None, Meta(description="The price of output.")] = None
    cache_read: Annotated[Price | None, Meta(description="The price of a cache read; by default, as input.")] = None
    cache_write: Annotated[Price | None, Meta(description="The price of a cache write; by default, as input.")] = None
    cache_write_long: Annotated[Price | None, Meta(description="The price of a write for the long lifetime.")] = None
    window: Annotated[
        Annotated[int, Meta(gt=0)] | None, Meta(description="The context window in tokens, for the pressure trigger.")
    ] = None
    bound: Annotated[
        bool | None, Meta(description="Whether editing the history invalidates its reasoning; unknown means yes.")
    ] = None
    cache_seconds: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="How long its prompt cache lasts; 0 for no cache.")
    ] = None
    min_cached_tokens: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="The shortest prefix that it caches.")
    ] = None


class Model(Struct, frozen=True):
    name: str
    rules: Rules
    window: int | None = None
    tiers: tuple[tuple[int, Rates], ...] = ()
    """The rates for a prompt longer than so many tokens, in rising order. Empty if the prices are unknown."""

    def rates(self, tokens: int) -> Rates | None:
        for start, rates in reversed(self.tiers):
            if tokens > start or not start:
                return rates
        return None

    def cost(self, usage: Usage) -> float | None:
        rates = self.rates(usage.input)
        return rates.cost(usage) if rates else None


_PRICE_NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
}


@lru_cache(maxsize=256)
def rules_of(name: str, provider: str) -> Rules:
    rules = next((rules for pattern, rules in RULES.items() if re.search(pattern, name)), UNKNOWN[provider])
    if rules.implicit != (provider == "openai"):  # behind another provider's API, its cache is anybody's guess
        return replace(UNKNOWN[provider], bound=rules.bound)
    return rules


@lru_cache(maxsize=256)
def resolve(name: str, provider: str, given: ModelSettings | None = None) -> Model:
    """The model called `name` on `provider`'s API, with what the user has `given` laid over the tables."""
    own = {key: value for key, value in asdict(given or ModelSettings()).items() if value is not None}
    rules = replace(rules_of(name, provider), **{key: own[key] for key in Rules.__struct_fields__ if key in own})
    listed, window = _listed(name, provider)
    prices = listed | {key: own[key] for key in _PRICE_NAMES if key in own}
    if not {"input", "output"} <= prices.keys():
        return Model(name, rules, own.get("window", window))
    starts = sorted({0, *(tier.start for price in prices.values() for tier in getattr(price, "tiers", ()))})
    return Model(name, rules, own.get("window", window), tuple((start, _rates(prices, start)) for start in starts))


def _listed(name: str, provider: str) -> tuple[dict[str, Any], int | None]:
    from genai_prices import Usage, calc_price  # slow to import

    try:
        found = calc_price(Usage(input_tokens=1), name.removeprefix(f"{provider}/"), provider_id=provider)
    except LookupError:
        return {}, None
    prices = {ours: vars(found.model_price).get(theirs) for ours, theirs in _PRICE_NAMES.items()}
    window = found.model.context_window
    window = MAX_INPUT.get(window, window) if window and provider == "openai" else window
    return {key: price for key, price in prices.items() if price is not None}, window


def _rates(prices: dict[str, Any], start: int) -> Rates:
    def rate(key: str, default: float = 0.0) -> float:
        if (price := prices.get(key)) is None:
            return default
        tiers = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
        return float(tiers[-1] if tiers else getattr(price, "base", price)) / 1e6

    fresh = rate("input")
    written = rate("cache_write", fresh)
    return Rates(fresh, rate("cache_read", fresh), written, rate("cache_write_long", 2 * written), rate("output"))
