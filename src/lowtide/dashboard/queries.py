"""What the pages read. Each query is of one tenant, and its work does not grow with the ledger."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Column, ColumnElement, Connection, func, select

from lowtide.store import SqlStore
from lowtide.store.schema import ledger, totals
from lowtide.store.sql import DAY

FINE_LINES = 15_000
"""Up to so many lines, costs are read line by line and not as daily sums."""


class Cost(Struct, frozen=True, gc=False):
    """What was spent between two times."""

    start: float
    end: float
    direct: float
    actual: float


class Entry(Struct, frozen=True):
    """A line of the ledger."""

    at: float
    kind: str
    session: str
    model: str
    counts: dict[str, float]
    detail: dict[str, Any]


def _distinct(connection: Connection, column: Column[str], *where: ColumnElement[bool]) -> Iterator[str]:
    """Steps through an index from value to value, where DISTINCT would read all of it."""
    value = ""
    while value := connection.scalar(select(func.min(column)).where(*where, column > value)) or "":
        yield value


def tenants(store: SqlStore) -> list[str]:
    with store.reading() as connection:
        return list(_distinct(connection, ledger.c.tenant))


def costs(store: SqlStore, tenant: str, since: float, lines: float) -> list[Cost]:
    """In order of time. `lines` is about how many the period has."""
    query = select(totals.c.day, totals.c.path, totals.c.value).order_by(totals.c.day)
    query = query.where(totals.c.tenant == tenant, totals.c.path.in_(("baseline_usd", "actual_usd")))
    days = []
    with store.reading() as connection:
        for day, rows in groupby(connection.execute(query.where(totals.c.day >= int(since // DAY))), lambda r: r.day):
            sums = {row.path: row.value for row in rows}
            days.append(Cost(day * DAY, (day + 1) * DAY, sums.get("baseline_usd", 0), sums.get("actual_usd", 0)))
        if not days or lines > FINE_LINES:
            return days
        mine = ledger.c.tenant == tenant
        each = select(ledger.c.at, ledger.c.baseline_usd, ledger.c.actual_usd).where(
            mine, ledger.c.kind.in_(list(_distinct(connection, ledger.c.kind, mine))), ledger.c.at >= days[0].start
        )
        found = connection.execute(each.limit(2 * FINE_LINES)).all()
    fine = sorted((Cost(at, at, direct or 0, actual) for at, direct, actual in found if actual), key=lambda c: c.start)
    whole = sum(cost.actual for cost in fine) >= 0.9999 * sum(day.actual for day in days)  # old lines are trimmed
    return fine if fine and whole else days


def entries(store: SqlStore, tenant: str, thread: str, offset: int, limit: int) -> list[Entry]:
    columns = ledger.c.at, ledger.c.kind, ledger.c.session, ledger.c.model, ledger.c.counts, ledger.c.detail
    query = select(*columns).where(ledger.c.tenant == tenant, ledger.c.thread == thread).order_by(ledger.c.id)
    with store.reading() as connection:
        rows = connection.execute(query.offset(offset).limit(limit)).all()
    return [Entry(*row[:4], *map(msgspec.json.decode, row[4:])) for row in rows]
