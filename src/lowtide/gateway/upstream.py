"""The HTTP client that reaches the providers."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, lru_cache
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from lowtide.config import Config
from lowtide.dialects.base import Wire
from lowtide.errors import UserError
from lowtide.gateway import headers
from lowtide.gateway.ports import Response, Start, Unreachable

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=900)
"""A reply that is not streamed may take ten minutes to begin."""


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _tls(ca_file: str | None) -> ssl.SSLContext | bool:
    """True stands for aiohttp's own context, which has the system's authorities loaded already."""
    inherited = (path for name in CA_VARIABLES if os.path.isfile(path := os.environ.get(name, "")))
    if not (paths := set(filter(None, (ca_file, *inherited)))):
        return True
    context = ssl.create_default_context()
    for path in paths:
        try:
            context.load_verify_locations(os.path.expanduser(path))
        except OSError as error:
            raise UserError(f"cannot load the CA file {path}: {error.strerror}") from None
    return context


def _forget_frames(error: BaseException | None) -> None:
    """aiohttp keeps its errors in cycles, and through their frames each would keep a request until a collection."""
    while error:
        error.__traceback__, error = None, error.__cause__


class Upstream:
    """Use it as an async context manager. It follows no redirect and keeps no cookie."""

    def __init__(self, config: Config) -> None:
        self._ssl = _tls(config.ca_file)
        self._proxy_for = cache(self._find_proxy)

    async def __aenter__(self) -> "Upstream":
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._ssl),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=TIMEOUT,
            skip_auto_headers=("User-Agent", "Content-Type", "Accept"),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @staticmethod
    def _find_proxy(scheme: str, host: str) -> str | None:
        proxy = getproxies().get(scheme)
        if not proxy or proxy_bypass(host) or (scheme == "http" and is_loopback(host)):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @asynccontextmanager
    async def send(self, method: str, url: URL, wire: Wire) -> AsyncIterator[Response]:
        try:
            async with self._session.request(
                method,
                url,
                data=aiohttp.BytesPayload(wire.body) if wire.body else None,
                headers=wire.headers,
                allow_redirects=False,
                proxy=self._proxy_for(url.scheme, url.host),
            ) as response:
                yield Start(response.status, headers.to_client(response.headers.items())), response.content.iter_any()
        except (aiohttp.ClientError, TimeoutError) as error:
            # Only a connection error's own text is safe to show: the others may quote the URL or a proxy's login.
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            if isinstance(error, aiohttp.ClientHttpProxyError):
                cause = f"the network's proxy answered {error.status}"
            _forget_frames(error)
            raise Unreachable(f"no complete answer from {url.host}: {cause}") from None
