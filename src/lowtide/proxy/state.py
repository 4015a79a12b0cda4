"""What handlers find on the application and on a request."""

from pathlib import Path

from aiohttp import web

from lowtide.gateway.gateway import Gateway
from lowtide.gateway.upstream import Upstream

GATEWAY = web.AppKey("gateway", Gateway)
UPSTREAM = web.AppKey("upstream", Upstream)
CONFIG_FILE = web.AppKey("config_file", Path)
"""The file that the settings came from, or would. An application without it cannot save settings."""
EXPOSED = web.AppKey("exposed", bool)
"""It listens beyond loopback."""
TENANT = web.RequestKey("tenant", str)
ADMIN = web.RequestKey("admin", bool)
"""The caller may see every tenant and change the settings."""
