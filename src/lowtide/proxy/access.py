"""Who the caller is, and whose provider key pays. An access token never leaves for a provider."""

from base64 import b64decode
from contextlib import suppress

from aiohttp import web

from lowtide.core.ports import LOCAL
from lowtide.dialects.openai.request import CHATGPT_HEADER
from lowtide.proxy.state import ADMIN, EXPOSED, GATEWAY, TENANT
from lowtide.store.tokens import PREFIX

HEADER = "x-lowtide-token"
KEY_HEADERS = ("x-api-key", "authorization", "api-key")
ACCOUNT_HEADERS = (CHATGPT_HEADER, "openai-organization", "openai-project")
"""With the gateway's key, the caller chooses neither another host nor another account."""


class Denied(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def needs_token(app: web.Application) -> bool:
    return app.get(EXPOSED, False) or app[GATEWAY].config.require_token


def on_dashboard(request: web.Request) -> bool:
    return request.rel_url.raw_path.split("/")[1:2] == ["dashboard"]


def _password(value: str) -> str:
    """Of a Basic login, or ""."""
    if value[:6].lower() == "basic ":
        with suppress(ValueError):
            return b64decode(value[6:]).decode().partition(":")[2].strip()
    return ""


def _token(request: web.Request) -> str:
    """A browser repeats a Basic login by itself, whichever page asks, so that counts on the dashboard alone."""
    if token := request.headers.get(HEADER, "").strip():
        return token
    for name in KEY_HEADERS:
        if PREFIX in (value := request.headers.get(name, "")):
            return value[value.index(PREFIX) :].strip()
    return _password(request.headers.get("authorization", "")) if on_dashboard(request) else ""


async def identify(request: web.Request) -> None:
    """Sets `TENANT` and `ADMIN`, or raises `Denied`. A bad token is refused even where none is needed."""
    gateway = request.app[GATEWAY]
    if token := _token(request):
        tokens = gateway.store.tokens
        if not (grant := tokens.recall(token) or await gateway.background.call(tokens.check, token)):
            raise Denied(401, "this access token is unknown or revoked")
        request[TENANT], request[ADMIN] = grant.tenant, grant.admin
    elif needs_token(request.app):
        where = "as the password" if on_dashboard(request) else f"in the header {HEADER}"
        raise Denied(401, f"give an access token {where}; `lowtide token create` makes one")
    else:
        request[TENANT], request[ADMIN] = LOCAL, True


def with_key(request: web.Request, sent: dict[str, str], provider: str, shareable: bool) -> dict[str, str]:
    """`sent` without any access token, and with the gateway's key if the token stood in for the caller's own.

    Only `shareable` calls get that key: files, batches and stored replies are open to all who hold it.
    """
    if PREFIX in request.raw_path:
        raise Denied(400, f"an access token goes in the header {HEADER}, never in the URL")
    kept = {name: value for name, value in sent.items() if PREFIX not in value and PREFIX not in _password(value)}
    as_key = len(kept) < len(sent) and any(PREFIX in sent.get(name, "") for name in KEY_HEADERS)
    if not as_key or any(kept.get(name) for name in KEY_HEADERS):
        return kept
    if not (key := getattr(request.app[GATEWAY].config, f"{provider}_gateway_key")):
        raise Denied(401, f"this gateway has no {provider} key: send your own, and the access token in {HEADER}")
    if not shareable:
        raise Denied(403, "the gateway's key is for replies, token counts and the list of models; use your own here")
    kept = {name: value for name, value in kept.items() if name not in (*KEY_HEADERS, *ACCOUNT_HEADERS)}
    name = "x-api-key" if provider == "anthropic" else "api-key" if "api-key" in sent else "authorization"
    return kept | {name: "Bearer " * (name == "authorization") + key.strip()}
