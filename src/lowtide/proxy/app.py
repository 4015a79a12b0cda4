"""The HTTP application, and its life on a socket."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from lowtide.config import Config
from lowtide.core.ports import LOCAL
from lowtide.dashboard import routes as dashboard
from lowtide.dialects.routes import ERRORS
from lowtide.errors import StoreDown, UserError
from lowtide.gateway.gateway import Gateway
from lowtide.gateway.ports import Clock, WallClock
from lowtide.proxy import compact, guard, own
from lowtide.proxy.forward import MAX_BODY, forward, locate, refuse
from lowtide.proxy.state import ADMIN, CONFIG_FILE, GATEWAY, TENANT, UPSTREAM
from lowtide.proxy.upstream import Upstream
from lowtide.store import SqlStore

DRAIN_SECONDS = 60


@web.middleware
async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
    if objection := guard.objection(request, request.app[GATEWAY].config.allowed_hosts):
        return refuse(ERRORS[locate(request)[0]], 403, objection)
    request[TENANT], request[ADMIN] = LOCAL, True
    try:
        return await handler(request)
    except StoreDown as problem:
        return refuse(ERRORS[locate(request)[0]], 503, f"the store is down: {problem}")


def create_app(
    config: Config,
    store: SqlStore,
    clock: Clock | None = None,
    upstream: Upstream | None = None,
    file: Path | None = None,
) -> web.Application:
    app = web.Application(middlewares=[admit], client_max_size=MAX_BODY)
    app[GATEWAY] = Gateway(config, store, clock or WallClock())
    app[UPSTREAM] = upstream or Upstream(config)
    if file:
        app[CONFIG_FILE] = file

    async def life(app: web.Application) -> AsyncIterator[None]:
        async with app[UPSTREAM], app[GATEWAY]:
            yield

    app.cleanup_ctx.append(life)
    app.add_routes([*own.routes, *compact.routes, *dashboard.routes])
    app.router.add_route("*", "/{path:.*}", forward)
    return app


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, drain: float = DRAIN_SECONDS) -> AsyncIterator[str]:
    """Serves `app` and gives its URL. On the way out, streams get `drain` seconds to finish."""
    if not guard.is_loopback(host):
        raise UserError(f"{host} is not a loopback address, and anyone who reached it could read your conversations")
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=drain)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise UserError(f"cannot listen on {host}:{port}: {cause}; choose another with --port") from None
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()
