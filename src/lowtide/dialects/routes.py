"""Which provider and dialect each path speaks."""

from collections.abc import Mapping

from lowtide.dialects.anthropic import Anthropic
from lowtide.dialects.base import Dialect

ANTHROPIC: Dialect = Anthropic()

TURNS: dict[str, Dialect] = {"/v1/messages": ANTHROPIC}
"""Paths that ask for a model's reply."""
COUNTS: dict[str, Dialect] = {"/v1/messages/count_tokens": ANTHROPIC}
"""Paths that count a request's tokens: they see the history as journalled, and decide nothing."""
ERRORS: dict[str, Dialect] = {"anthropic": ANTHROPIC}
"""By provider, a dialect that words errors as it does."""


def provider_of(path: str, headers: Mapping[str, str]) -> str:
    """For a path with no provider in front of it."""
    return "anthropic"
