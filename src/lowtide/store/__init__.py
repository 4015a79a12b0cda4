"""Everything that outlives the process."""

from pathlib import Path

from lowtide.store.opening import open_postgres, open_sqlite
from lowtide.store.sql import SqlStore

__all__ = ["SqlStore", "open_store"]


def open_store(home: Path, address: str | None = None) -> SqlStore:
    """The PostgreSQL database at `address`, or else the SQLite file in `home`."""
    return SqlStore(open_postgres(address) if address else open_sqlite(home / "lowtide.db"))
