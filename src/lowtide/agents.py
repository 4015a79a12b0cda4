"""How each agent is pointed at the proxy. In `env` and `args`, `{url}` stands for the proxy's address.

An agent's key belongs to the base URL that it was set up with, so that URL is found first and becomes the upstream.
"""

import json
import os
import subprocess
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from lowtide.errors import UserError

BASE_URLS = {"anthropic_upstream": "{url}/anthropic/v1", "openai_upstream": "{url}/openai/v1"}
CONFIG_SECONDS = 60


class Wiring(Struct, frozen=True, kw_only=True):
    """What one run needs, given how the user has set the agent up."""

    env: dict[str, str] = {}
    args: tuple[str, ...] = ()
    """Put in front of the user's own."""
    replaces: frozenset[int] = frozenset()
    """The places of those of the user's arguments that would undo `args`."""
    upstreams: dict[str, str | None] = {}


class Agent(Struct, frozen=True, kw_only=True):
    install: str = ""
    """How to get it, for when it is missing."""
    env: dict[str, str] = {}
    upstreams: dict[str, tuple[str, ...]] = {}
    """For a setting, the variables that may already name its upstream."""
    settings: dict[str, Any] = {}
    wiring: Callable[[str, Sequence[str]], Wiring] = lambda program, args: Wiring()
    """Reads the agent's own configuration, and changes none of it."""

    def wire(self, program: str, args: Sequence[str]) -> Wiring:
        own = self.wiring(program, args)
        named = _named(self.upstreams, os.environ)
        upstreams = {name: named.get(name) or own.upstreams.get(name) for name in BASE_URLS}
        return Wiring(env=self.env | own.env, args=own.args, replaces=own.replaces, upstreams=upstreams)


def _named(upstreams: dict[str, tuple[str, ...]], env: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: next(filter(None, map(env.get, variables)), None) for name, variables in upstreams.items()}


def _options(args: Sequence[str], short: str, long: str) -> dict[range, str]:
    """Each value of an option, by the arguments that it takes up."""
    found = {}
    for at, arg in enumerate(args[: args.index("--")] if "--" in args else args):
        if arg in (short, long) and at + 1 < len(args):
            found[range(at, at + 2)] = args[at + 1]
        elif arg.startswith((short, f"{long}=")):
            found[range(at, at + 1)] = arg.removeprefix(long if arg.startswith(long) else short).removeprefix("=")
    return found


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    nested = (_flat(v, f"{prefix}{k}.") if isinstance(v, dict) else {prefix + k: v} for k, v in table.items())
    return {key: value for inner in nested for key, value in inner.items()}


def _codex(program: str, args: Sequence[str]) -> Wiring:
    """Codex takes its base URL from layers of TOML, and from no variable."""
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    own = ["config.toml", *(f"{name}.config.toml" for name in _options(args, "-p", "--profile").values())]
    config: dict[str, Any] = {}
    for file in [Path("/etc/codex/config.toml")] + [home / name for name in own if "--ignore-user-config" not in args]:
        try:
            config |= _flat(tomllib.loads(file.read_text("utf-8-sig"))) if file.exists() else {}
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read Codex's settings in {file}: {error}") from None
    overrides = {span: override.partition("=") for span, override in _options(args, "-c", "--config").items()}
    for key, _, value in overrides.values():
        config[key.strip()] = value.strip()
        with suppress(ValueError):  # what is not TOML is a plain string
            config |= _flat(tomllib.loads(f"{key}={value}"))
    provider = "oss" if "--oss" in args else config.get("model_provider", "openai")
    if provider != "openai" and not any(key.startswith(f"model_providers.{provider}.") for key in config):
        raise UserError(f"Codex's provider `{provider}` has no base URL to change; declare it under [model_providers]")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    return Wiring(
        args=("-c", f'{key}="{BASE_URLS["openai_upstream"]}"'),
        replaces=frozenset(at for span, (name, _, _) in overrides.items() if name.strip() == key for at in span),
        upstreams={"openai_upstream": config.get(key)},
    )


def _opencode(program: str, args: Sequence[str]) -> Wiring:
    """One provider goes to each upstream: the built-in one, unless the chosen model's has a base URL of its own."""
    try:
        ask = [program, "debug", "config", *["--pure"] * ("--pure" in args)]
        shown = subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=CONFIG_SECONDS)
        config, inline = json.loads(shown.stdout), json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise UserError(f"cannot read OpenCode's settings, so its base URLs are unknown: {error}") from None
    providers = config.get("provider", {})
    urls = {name: url for name, given in providers.items() if (url := given.get("options", {}).get("baseURL"))}
    chosen = [config.get("model", ""), *_options(args, "-m", "--model").values()][-1].partition("/")[0]
    routed = {"anthropic": "anthropic", "openai": "openai"}
    if chosen in urls and chosen not in routed:
        routed["anthropic" if "anthropic" in providers[chosen].get("npm", "") else "openai"] = chosen
    env, upstreams = {}, {}
    for api, name in routed.items():
        variable, setting = f"{api.upper()}_BASE_URL", f"{api}_upstream"
        url = urls.get(name) or os.environ.get(variable)
        upstreams[setting] = url.rstrip("/").removesuffix("/v1") if url and api == "anthropic" else url
        if name in urls:
            options = inline.setdefault("provider", {}).setdefault(name, {}).setdefault("options", {})
            options["baseURL"] = BASE_URLS[setting]
        else:  # an entry in the settings would switch on a provider that has no key
            env[variable] = BASE_URLS[setting]
    return Wiring(env=env | {"OPENCODE_CONFIG_CONTENT": json.dumps(inline)}, upstreams=upstreams)


def _mini(program: str, args: Sequence[str]) -> Wiring:
    from dotenv import dotenv_values
    from platformdirs import user_config_dir

    folder = Path(os.environ.get("MSWEA_GLOBAL_CONFIG_DIR") or user_config_dir("mini-swe-agent"))
    return Wiring(upstreams=_named(_VARIABLES, dotenv_values(folder / ".env", encoding="utf-8-sig")))


# The SDKs read the first name of each pair; LiteLLM and LangChain read the second as well.
_VARIABLES: dict[str, tuple[str, ...]] = {
    "anthropic_upstream": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    "openai_upstream": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
}
_ENV = dict.fromkeys(_VARIABLES["anthropic_upstream"], "{url}/anthropic")
_ENV |= dict.fromkeys(_VARIABLES["openai_upstream"], "{url}/openai/v1")

AGENTS = {
    "claude": Agent(
        install="npm install -g @anthropic-ai/claude-code",
        env={"ANTHROPIC_BASE_URL": "{url}/anthropic", "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"},
        upstreams={"anthropic_upstream": ("ANTHROPIC_BASE_URL",)},
    ),
    "codex": Agent(install="npm install -g @openai/codex", wiring=_codex),
    "opencode": Agent(install="npm install -g opencode-ai", wiring=_opencode),
    "mini": Agent(
        install="pip install mini-swe-agent",
        env=_ENV,
        upstreams=_VARIABLES,
        settings={"text_outputs": True},
        wiring=_mini,
    ),
}
ANY_COMMAND = Agent(env=_ENV, upstreams=_VARIABLES)
