"""The dashboard with no proxy behind it."""

import asyncio
from pathlib import Path

from aiohttp import web

from lowtide.config import Config
from lowtide.dashboard.routes import BANNER, STANDALONE, routes
from lowtide.gateway.gateway import Gateway
from lowtide.gateway.ports import WallClock
from lowtide.proxy.app import admit, listening
from lowtide.proxy.state import CONFIG_FILE, GATEWAY
from lowtide.store import SqlStore


async def _home(request: web.Request) -> web.Response:
    raise web.HTTPFound("/dashboard")


async def serve(
    config: Config,
    store: SqlStore,
    config_file: Path,
    port: int,
    browse: bool,
    banner: str = "",
    host: str = "127.0.0.1",
) -> None:
    """Until it is cancelled. The gateway is never entered, so nothing is forwarded, pinged or purged."""
    app = web.Application(middlewares=[admit])
    app[GATEWAY] = Gateway(config, store, WallClock())
    app[CONFIG_FILE], app[STANDALONE], app[BANNER] = config_file, True, banner
    app.add_routes([*routes, web.get("/", _home)])
    async with listening(app, host, port, drain=1) as url:
        print(f"The dashboard is at {url}/dashboard (Ctrl-C stops it)", flush=True)
        if browse:
            import webbrowser

            await asyncio.to_thread(webbrowser.open, f"{url}/dashboard")
        await asyncio.Event().wait()
