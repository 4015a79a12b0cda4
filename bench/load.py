"""`load.py [SCENARIO...]`: one `lowtide serve` worker under load, with default settings.

The clients and a canned Anthropic upstream that answers at once share this process. The store is SQLite, or
`LOWTIDE_STORE`. It reads /proc, so it needs Linux.
"""

import asyncio
import compileall
import os
import random
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from rig import output

import aiohttp
from aiohttp import web
from fixtures.servers import Served
from support import BOUND, HEADERS, MARK, SYSTEM, TOOLS, UNBOUND

import lowtide
from lowtide.cli.options import run_loop
from lowtide.dialects.wire import dumps, event

STREAMS, DELTAS, DELTA_SECONDS = 500, 200, 0.05
TEXT = {"type": "text", "text": ""}
TOGETHER = web.AppKey("together", asyncio.Barrier)
KEEP = re.compile(rb'"keep":{"type":"tool_uses","value":(\d+)')
STAMP = re.compile(rb'"text":"([\d.]+)"')
OUTPUTS = {size: [output(random.Random(n), size) for n in range(500)] for size in (1500, 1800, 4000)}


def call(id):
    return {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": f"./survey {id}"}}


async def answer(request):
    """Calls the tool that `x-call` names, after `x-deltas` pieces of text that each hold the time they were sent."""
    body, id = await request.read(), request.headers["x-call"]
    keep = KEEP.search(body, 0, 2 * len(SYSTEM))
    cleared = int(id.rpartition("_")[2]) - int(keep[1]) if keep else 0
    usage = {"input_tokens": 5, "cache_read_input_tokens": (len(body) - 1800 * cleared) // 3, "output_tokens": 20}
    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await stream.prepare(request)
    pending = event({"type": "message_start", "message": {"id": id, "role": "assistant", "usage": usage}})
    if deltas := int(request.headers["x-deltas"]):
        await stream.write(pending + event({"type": "content_block_start", "index": 0, "content_block": TEXT}))
        await request.app[TOGETHER].wait()
        await asyncio.sleep(random.uniform(0, DELTA_SECONDS))
        for _ in range(deltas):
            delta = {"type": "text_delta", "text": repr(time.perf_counter())}
            await stream.write(event({"type": "content_block_delta", "index": 0, "delta": delta}))
            await asyncio.sleep(DELTA_SECONDS)
        await request.app[TOGETHER].wait()
        pending = b""
    end = {
        "delta": {"stop_reason": "tool_use"},
        "context_management": {"applied_edits": [{"cleared_tool_uses": cleared}]},
    }
    pending += event({"type": "content_block_start", "index": int(deltas > 0), "content_block": call(id)})
    await stream.write_eof(pending + event({"type": "message_delta", **end}) + event({"type": "message_stop"}))
    return stream


class Conversation:
    """It grows by one call and its output a turn, and is kept as bytes so that sending it costs little."""

    def __init__(self, name="", model=UNBOUND):
        self.rng, self.calls, self.name = random.Random(), 0, name or os.urandom(6).hex()
        fields = {"model": model, "max_tokens": 4000, "stream": True, "system": SYSTEM, "tools": TOOLS, **MARK}
        self.opened = bytearray(dumps(fields | {"messages": [{"role": "user", "content": self.name}]})[:-2])

    def grow(self, size, text=""):
        id = f"toolu_{self.name}_{self.calls}"
        text = text or self.rng.choice(OUTPUTS[size])
        result = {"type": "tool_result", "tool_use_id": id, "content": f"{id}\n{text}"}
        turn = [{"role": "assistant", "content": [call(id)]}, {"role": "user", "content": [result]}]
        self.opened += b"," + dumps(turn)[1:-1]
        self.calls += 1

    def post(self, http, deltas=0):
        headers = HEADERS | {"x-call": f"toolu_{self.name}_{self.calls}", "x-deltas": str(deltas)}
        return http.post("/v1/messages", data=aiohttp.BytesPayload(self.opened + b"]}"), headers=headers)

    async def send(self, http):
        """Milliseconds to the reply's end."""
        began = time.perf_counter()
        async with self.post(http) as response:
            assert response.status == 200 and b"message_stop" in await response.read()
        return 1000 * (time.perf_counter() - began)

    async def begin(self, http, size):
        """Through the proxy from its first request, as real ones are."""
        await self.send(http)
        while len(self.opened) < size:
            self.grow(4000)
        await self.send(http)
        return self


@asynccontextmanager
async def rigged(streams=1):
    """A client of the upstream, and the proxy."""
    app = web.Application(client_max_size=2**27)
    app.router.add_post("/v1/messages", answer)
    app[TOGETHER] = asyncio.Barrier(streams)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    with TemporaryDirectory() as home:
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(url, connector=unlimited) as direct, Served(home, url) as served:
            yield direct, served
            stats = await (await served.http.get("/stats")).json()
            assert not (trouble := stats["errors"] or stats["clearing_stopped"] or served.log), trouble
    await runner.cleanup()


async def delays(http, streams):
    """Milliseconds from the upstream to the client, for each delta of `streams` streams that are open at once."""
    found = []

    async def listen():
        async with Conversation().post(http, DELTAS) as response:
            async for chunk in response.content.iter_any():
                now, last = time.perf_counter(), chunk
                found.extend(1000 * (now - float(sent)) for sent in STAMP.findall(chunk))
            assert b"message_stop" in last

    await asyncio.gather(*(listen() for _ in range(streams)))
    assert len(found) == streams * DELTAS
    return found


async def streams():
    async with rigged(STREAMS) as (direct, served):
        alone, through = [quantiles(await delays(http, STREAMS), n=100) for http in (direct, served.http)]
    added = ", ".join(f"p{at + 1} {through[at] - alone[at]:.1f} ms" for at in (49, 98))
    return f"{STREAMS} streams at {1 / DELTA_SECONDS:.0f} deltas a second each, no error; added to a delta: {added}"


async def huge(megabytes=30, streams=20):
    """One history of many turns, and one whose last output is nearly all of it."""
    many, one = Conversation(), Conversation()
    while len(many.opened) < megabytes * 10**6:
        many.grow(4000)
    one.grow(1500, text=output(random.Random(0), megabytes * 10**6))
    said = []
    for name, conversation in (("in many turns", many), ("in one output", one)):
        async with rigged(streams) as (_, served):
            listening = asyncio.create_task(delays(served.http, streams))
            await Conversation(conversation.name).send(served.http)
            await asyncio.sleep(1)
            took = await conversation.send(served.http)
            said.append(f"{name} takes {took / 1000:.1f} s and holds up a delta by {max(await listening):.0f} ms")
    return f"a request of {megabytes} MB {'; '.join(said)}"


async def turns(at_once=32, first=4, later=60):
    """Each history arrives in one piece, so its first turns sweep all of it. The later ones sweep as they go."""

    async def go_on(conversation, count):
        for _ in range(count):
            conversation.grow(1500)
            await conversation.send(served.http)

    async def seconds(count):
        began = time.perf_counter()
        await asyncio.gather(*(go_on(conversation, count) for conversation in conversations))
        return time.perf_counter() - began

    async with rigged() as (_, served):
        conversations = [await Conversation().begin(served.http, 340_000) for _ in range(at_once)]
        start, rest = await seconds(first), await seconds(later)
    steady, overall = at_once * later / rest, at_once * (first + later) / (start + rest)
    return f"{steady:.0f} turns a second at 400 kB, {at_once} at once; {overall:.0f} with the first {first} of each"


async def memory(requests=2000, at_once=16):
    """Each 1 MB request is a history that the proxy has not seen, which is the worst case."""
    numbers, levels = iter(range(1, requests + 1)), []

    async def client():
        for number in numbers:
            await Conversation().begin(served.http, 1_000_000)
            if number % (requests // 4) == 0:
                levels.append(f"{served.megabytes():.0f} after {number}")

    async with rigged() as (_, served):
        await asyncio.sleep(2)
        idle = served.megabytes()
        await asyncio.gather(*(client() for _ in range(at_once)))
        return f"MB: {idle:.0f} idle, {', '.join(levels)} requests of 1 MB; {served.megabytes('VmHWM'):.0f} at most"


async def long(length=2000, last=200):
    said = []
    for model in (BOUND, UNBOUND):
        async with rigged() as (direct, served):
            conversation, added = Conversation(model=model), []
            for _ in range(length):
                added.append(await conversation.send(served.http) - await conversation.send(direct))
                conversation.grow(1800)
            said.append(f"{model} {median(added[-last:]):.1f} ms (slowest {max(added):.0f})")
    return f"added to the last {last} of {length} turns, at {len(conversation.opened) / 1e6:.1f} MB: {', '.join(said)}"


async def start(runs=11):
    def ready(home):
        began, command = time.time(), [sys.executable, "-m", "lowtide", "run", "--", "date", "+%s.%N"]
        done = subprocess.run(command, env=os.environ | {"LOWTIDE_HOME": home}, capture_output=True, check=True)
        return float(done.stdout) - began

    compileall.compile_dir(lowtide.__path__[0], quiet=1)  # as an installation does
    with TemporaryDirectory() as home:
        first, *later = [ready(home) for _ in range(runs)]
    return f"`lowtide run` starts its agent after {median(later):.2f} s; {first:.2f} s when it creates the store"


SCENARIOS = {scenario.__name__: scenario for scenario in (streams, huge, turns, memory, long, start)}

if __name__ == "__main__":
    for name in sys.argv[1:] or SCENARIOS:
        print(f"{name}: {run_loop(SCENARIOS[name]())}", flush=True)
