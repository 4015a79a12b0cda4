"""`dashboard.py [LINES [DAYS [LINES_A_THREAD]]]`: how long each page takes over a large ledger.

The ledger is the demo's own lines, repeated as the threads of one tenant and spread evenly over DAYS up to now.
"""

import statistics
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import msgspec
from sqlalchemy import delete, select

from lowtide.cli.options import run_loop
from lowtide.config import Config
from lowtide.core.ports import LOCAL
from lowtide.demo.play import play
from lowtide.proxy.app import create_app, listening
from lowtide.store import open_store
from lowtide.store.schema import ledger, threads, totals
from lowtide.store.sql import DAY

RUNS = 7


def fill(store, lines, days, length):
    """Returns the id of an edit. The daily totals are what a roll-up of the lines would leave."""
    with store.writing() as connection:
        real = [dict(row) for row in connection.execute(select(*ledger.c[1:])).mappings()]
        for table in (ledger, totals):
            connection.execute(delete(table))
        start, uses = time.time() - days * DAY, Counter()
        for first in range(0, lines, length):
            rows, thread = [], f"{first // length:016x}"
            for number, line in enumerate(islice(cycle(real), min(length, lines - first))):
                at = start + (first + number) / lines * days * DAY
                rows.append(line | {"at": at, "thread": thread, "rolled_up": True})
                uses[int(at // DAY), line["counts"]] += 1
            connection.execute(ledger.insert(), rows)
            connection.execute(
                threads.insert().values(tenant=LOCAL, thread=thread, conversation=thread, at=at, tip=b".")
            )
        sums = Counter()
        for (day, counts), times in uses.items():
            sums.update({(day, path): value * times for path, value in msgspec.json.decode(counts).items()})
        rows = [{"tenant": LOCAL, "day": day, "path": path, "value": value} for (day, path), value in sums.items()]
        connection.execute(totals.insert(), rows)
    return next(edit["id"] for line in real for edit in msgspec.json.decode(line["detail"]).get("edits", ()))


async def main(home, lines=1_000_000, days=89, length=250):
    store = open_store(home)
    await play(store)
    edit = fill(store, lines, days, length)
    app = create_app(Config(), store, file=home / "config.yaml")
    print(f"{lines:,} lines over {days} days, {length:,} a thread\n{'page':42}first ms  median ms")
    async with listening(app, "127.0.0.1", 0) as url, aiohttp.ClientSession(url, raise_for_status=True) as client:
        pages = "", "?days=1", "?days=all", "/conversations", f"/conversations/{0:016x}", f"/edits/{edit}", "/settings"
        for page in pages:
            times = []
            for _ in range(RUNS):
                began = time.perf_counter()
                await (await client.get(f"/dashboard{page}")).read()
                times.append(1000 * (time.perf_counter() - began))
            print(f"/dashboard{page:32}{times[0]:8.0f}{statistics.median(times):11.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        run_loop(main(Path(folder), *map(int, sys.argv[1:])))
