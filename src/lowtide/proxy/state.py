"""What handlers find on the application and on a request."""

from aiohttp import web

from lowtide.gateway.gateway import Gateway
from lowtide.proxy.upstream import Upstream

GATEWAY = web.AppKey("gateway", Gateway)
UPSTREAM = web.AppKey("upstream", Upstream)
TENANT = web.RequestKey("tenant", str)
ADMIN = web.RequestKey("admin", bool)
"""The caller may see every tenant and change the settings."""
