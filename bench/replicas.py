"""`replicas.py PORT UPSTREAM`: two `clocked_proxy.py` on `LOWTIDE_STORE`, behind a balancer that alternates.

It stands in for `clocked_proxy.py` as the judge's proxy. Both replicas are told the time.
"""

import asyncio
import os
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import rig  # noqa: F401

import aiohttp
from aiohttp import web
from fixtures.servers import free_port

from lowtide.cli.options import run_loop


async def replica(upstream, http):
    port = free_port()
    program = Path(__file__).with_name("clocked_proxy.py")
    process = await asyncio.create_subprocess_exec(sys.executable, program, str(port), upstream)
    while process.returncode is None:
        with suppress(aiohttp.ClientConnectionError):
            async with http.get(f"http://127.0.0.1:{port}/healthz"):
                return f"http://127.0.0.1:{port}"
        await asyncio.sleep(0.05)
    sys.exit("a replica did not start")


async def main(port, upstream):
    async with aiohttp.ClientSession() as http:
        replicas = await asyncio.gather(replica(upstream, http), replica(upstream, http))
        turns = cycle(replicas)

        async def balance(request):
            body = await request.read()
            for url in replicas if request.path == "/_clock" else [next(turns)]:
                async with http.request(request.method, url + request.path_qs, data=body, headers=request.headers) as r:
                    answer = web.Response(status=r.status, body=await r.read(), content_type=r.content_type)
            return answer

        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", balance)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", int(port)).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    if not os.environ.get("LOWTIDE_STORE"):
        sys.exit("set LOWTIDE_STORE, or run the judge under with_postgres.py")
    run_loop(main(*sys.argv[1:]))
