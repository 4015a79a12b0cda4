"""Every provider path: the few that lowtide works on, and the rest, which it relays."""

from contextlib import aclosing
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from lowtide.config import Config
from lowtide.core.turn import Inbound
from lowtide.dialects import routes
from lowtide.dialects.base import Dialect, Wire
from lowtide.gateway import headers
from lowtide.gateway.gateway import Parts, error, relay
from lowtide.gateway.ports import Start, Unreachable
from lowtide.proxy.state import GATEWAY, TENANT, UPSTREAM

MAX_BODY = 64 * 1024 * 1024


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


def _url(config: Config, provider: str, path: str, request: web.Request) -> URL:
    base = routes.upstream_for(getattr(config, f"{provider}_upstream").rstrip("/"), request.headers)
    query = request.rel_url.raw_query_string
    if provider == "openai" and URL(base).path != "/":  # the SDKs' base URLs stand for the version too
        path = path.removeprefix("/v1")
    return URL(f"{base}{path}?{query}" if query else base + path, encoded=True)


async def read_body(request: web.Request, dialect: Dialect) -> bytes | web.Response:
    """The decoded body, or the response that refuses it."""
    try:
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY)
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        return refuse(dialect, 413, "a request body may hold at most 64 MB, compressed or not")
    except (web.RequestPayloadError, HttpProcessingError):
        return refuse(dialect, 400, "the body is not in its declared Content-Encoding")


async def forward(request: web.Request) -> web.StreamResponse:
    gateway, (provider, path) = request.app[GATEWAY], locate(request)
    speaks = routes.ERRORS[provider]
    if ".." in request.path.split("/"):
        return refuse(speaks, 400, "a path may not climb out of the upstream's")
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return refuse(speaks, 426, "WebSocket is not supported; use HTTP")
    if isinstance(body := await read_body(request, speaks), web.Response):
        return body
    url = _url(gateway.config, provider, path, request)
    send, sent = partial(request.app[UPSTREAM].send, request.method, url), headers.to_provider(request.headers.items())
    dialect = routes.TURNS.get(path) or routes.COUNTS.get(path)
    if request.method != "POST" or dialect is None or dialect.provider != provider:
        return await _write(request, relay(speaks, Wire(body, sent), send))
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


async def _write(request: web.Request, parts: Parts) -> web.StreamResponse:
    response = web.StreamResponse()
    try:
        async with aclosing(parts):
            async for part in parts:
                if isinstance(part, Start):
                    response = web.StreamResponse(status=part.status, headers=part.headers)
                    await response.prepare(request)
                else:
                    await response.write(part)
    except (Unreachable, ConnectionError):  # a response that broke off must not look whole
        if request.transport:
            request.transport.abort()
    return response
