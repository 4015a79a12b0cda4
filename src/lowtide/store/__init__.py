"""Everything that outlives the process."""

from pathlib import Path

from lowtide.store.database import open_sqlite
from lowtide.store.sql import SqlStore

__all__ = ["SqlStore", "open_store"]


def open_store(home: Path) -> SqlStore:
    return SqlStore(open_sqlite(home / "lowtide.db"))
