"""How each agent is pointed at the proxy. In `env` and `args`, `{url}` stands for the proxy's address."""

from typing import Any

from msgspec import Struct


class Agent(Struct, frozen=True, kw_only=True):
    install: str = ""
    """How to get it, for when it is missing."""
    env: dict[str, str]
    args: tuple[str, ...] = ()
    """Put in front of the user's own."""
    upstreams: dict[str, tuple[str, ...]]
    """For a setting, the variables that may already name its upstream."""
    settings: dict[str, Any] = {}


_ANTHROPIC: dict[str, tuple[str, ...]] = {"anthropic_upstream": ("ANTHROPIC_BASE_URL",)}

AGENTS = {
    "claude": Agent(
        install="npm install -g @anthropic-ai/claude-code",
        env={"ANTHROPIC_BASE_URL": "{url}/anthropic", "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"},
        upstreams=_ANTHROPIC,
    ),
}
ANY_COMMAND = Agent(env={"ANTHROPIC_BASE_URL": "{url}/anthropic"}, upstreams=_ANTHROPIC)
