"""Who may talk to the proxy. A web page must not, whether by its own origin or by rebinding a name to loopback."""

from collections.abc import Container
from urllib.parse import urlsplit

from aiohttp import web

from lowtide.gateway.upstream import is_loopback


def objection(request: web.Request, allowed_hosts: Container[str] | None) -> str:
    """Why the request is refused, or "". None allows every Host."""
    host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if "@" in host or not (allowed_hosts is None or is_loopback(name) or name in allowed_hosts):
        return "this Host is not in `allowed_hosts`"
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return "requests from other origins are refused"
    return ""
