"""Every provider path: the few that lowtide works on, and the rest, which it relays."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import aclosing, suppress
from functools import partial

from aiohttp import web
from yarl import URL

from lowtide.config import Config
from lowtide.core.turn import Inbound
from lowtide.dialects import routes
from lowtide.dialects.base import Dialect, Wire
from lowtide.gateway import headers
from lowtide.gateway.gateway import Parts, error, relay
from lowtide.gateway.ports import Last, Start, Unreachable
from lowtide.proxy.access import Denied, with_key
from lowtide.proxy.load import take_body
from lowtide.proxy.state import GATEWAY, TENANT, UPSTREAM

MODELS = re.compile(r"(/v1)?/models(/[\w.:-]+)?")


def refuse(dialect: Dialect, status: int, message: str) -> web.Response:
    start, body = error(dialect, status, message)
    return web.Response(status=status, headers=start.headers, body=body)


def locate(request: web.Request) -> tuple[str, str]:
    """The provider that a request is for, and its path there. The caller never chooses the host."""
    path = request.rel_url.raw_path
    for provider in routes.ERRORS:
        if path == f"/{provider}" or path.startswith(f"/{provider}/"):
            return provider, path.removeprefix(f"/{provider}")
    return routes.provider_of(path, request.headers), path


def _url(config: Config, provider: str, path: str, query: str, sent: Mapping[str, str]) -> URL:
    base = routes.upstream_for(getattr(config, f"{provider}_upstream").rstrip("/"), sent)
    if provider == "openai" and URL(base).path != "/":  # the SDKs' base URLs stand for the version too
        path = path.removeprefix("/v1")
    return URL(f"{base}{path}?{query}" if query else base + path, encoded=True)


async def read_body(request: web.Request, dialect: Dialect) -> bytes | web.Response:
    """The decoded body, or the response that refuses it."""
    try:
        return await take_body(request)
    except Denied as denial:
        return refuse(dialect, denial.status, denial.message)


async def forward(request: web.Request) -> web.StreamResponse:
    gateway, (provider, path) = request.app[GATEWAY], locate(request)
    if ".." in request.path.split("/"):
        raise Denied(400, "a path may not climb out of the upstream's")
    if request.headers.get("Upgrade", "").lower() == "websocket":
        raise Denied(426, "WebSocket is not supported; use HTTP")
    dialect = routes.TURNS.get(path) or routes.COUNTS.get(path)
    dialect = dialect if dialect and request.method == "POST" and dialect.provider == provider else None
    shareable = bool(dialect or (request.method == "GET" and MODELS.fullmatch(path)))
    sent = with_key(request, headers.to_provider(request.headers.items()), provider, shareable)
    url = _url(gateway.config, provider, path, request.rel_url.raw_query_string, sent)
    body, send = await take_body(request), partial(request.app[UPSTREAM].send, request.method, url)
    if dialect is None:
        return await _write(request, relay(routes.ERRORS[provider], Wire(body, sent), send))
    inbound = Inbound(
        dialect=dialect,
        body=body,
        headers=sent,
        tenant=request[TENANT],
        upstream=url.raw_authority,
        session=request.headers.get("x-lowtide-session", ""),
        bypass=headers.is_set(request.headers.get("x-lowtide-bypass")),
    )
    return await _write(request, gateway.respond(inbound, send, count_only=path in routes.COUNTS))


class _Response(web.StreamResponse):
    _send_headers_immediately = False


async def _write(request: web.Request, parts: Parts) -> web.StreamResponse:
    response = web.StreamResponse()
    try:
        async with aclosing(parts):
            async for part in parts:
                if isinstance(part, Start):
                    response = _Response(status=part.status, headers=part.headers)
                    await response.prepare(request)
                    # The headers share a packet with the body's start if that is at hand, and never wait for it.
                    asyncio.get_running_loop().call_soon(_send_headers, request)
                else:
                    await (response.write_eof if isinstance(part, Last) else response.write)(part)
        await response.write_eof()
    except (Unreachable, ConnectionError):  # a response that broke off must not look whole
        if request.transport:
            request.transport.abort()
    return response


def _send_headers(request: web.Request) -> None:
    with suppress(ConnectionError):
        request.writer.send_headers()
