import pytest

from lowtide.dialects.base import Usage
from lowtide.economics.models import ModelSettings, resolve


@pytest.mark.parametrize(("name", "factor"), [("claude-sonnet-5", 11.5), ("claude-opus-5-6", 24)])
def test_the_rewrite_factor_follows_from_the_prices(name, factor):
    assert resolve(name, "anthropic").rates(1).rewrite_factor == pytest.approx(factor)


@pytest.mark.parametrize(
    "name",
    [
        "claude-opus-5-6",
        "claude-opus-5-5",
        "claude-sonnet-5-6",
        "claude-haiku-5-5",
        "claude-fable-5-1",
        "claude-opus-6",
        "x",
    ],
)
def test_bound_models(name):
    assert resolve(name, "anthropic").rules.bound


@pytest.mark.parametrize(
    "name",
    ["claude-opus-5", "claude-sonnet-5", "claude-sonnet-5-20260630", "claude-fable-5", "claude-sonnet-4-5-20250929"],
)
def test_unbound_models(name):
    assert not resolve(name, "anthropic").rules.bound


def test_a_long_prompt_is_priced_at_its_tier():
    model = resolve("claude-haiku-5-5", "anthropic")
    assert model.cost(Usage(fresh=100_000)) == pytest.approx(0.01)
    assert model.cost(Usage(fresh=200_000)) == pytest.approx(0.1)


def test_a_user_can_price_an_unknown_model():
    assert resolve("homespun", "anthropic").cost(Usage(fresh=1)) is None
    model = resolve("homespun", "anthropic", ModelSettings(input=1, output=2, cache_read=0.5, window=8000, bound=False))
    assert model.cost(Usage(1_000_000, 1_000_000, output=1_000_000)) == pytest.approx(3.5)
    assert (model.window, model.rules.bound) == (8000, False)
